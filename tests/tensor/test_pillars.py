from dataclasses import replace

import numpy as np
import pytest
from support.guards import guarded

import visoc
from visoc.tensor.pillars import PRESETS, PillarGrid, pillars

F = np.float32
SMALL = PillarGrid((-2, 2), (0, 3), (-1, 1), (0.4, 0.3), 60, 6, 5, (0, 255))


def defined(cloud, grid):
    """Features as (pillar, point, feature), the cells as (y, x), and the points left out for each reason."""
    ranges = np.array([grid.x, grid.y, grid.z, grid.intensity, (0, 1)])[: grid.channels]
    low, high = F(ranges.T)
    members, lost = {}, [0, 0, 0]
    for point in cloud:
        if not ((point >= low) & (point < high))[:3].all():
            lost[0] += 1
            continue
        x, y = np.minimum(((point - low)[:2] / F(grid.cell)).astype(int), np.subtract(grid.size, 1))
        if (y, x) not in members and len(members) == grid.max_pillars:
            lost[1] += 1
        elif len(members.setdefault((y, x), [])) == grid.max_points:
            lost[2] += 1
        else:
            members[y, x].append(point)
    features = np.zeros((grid.max_pillars, grid.max_points, grid.channels + 5 * (grid.encoding == "offsets")), F)
    for pillar, (cell, points) in zip(features, members.items(), strict=False):
        points = np.array(points)
        mean, centre = points[:, :3].cumsum(0)[-1] / len(points), (F(cell[::-1]) + 0.5) * F(grid.cell) + low[:2]
        pillar[: len(points)] = {
            "raw": points,
            "normalised": (points - low) / F(np.diff(ranges)[:, 0]),
            "offsets": np.hstack([points, points[:, :3] - mean, points[:, :2] - centre]),
        }[grid.encoding]
    return features, members, lost


def check(cloud, grid, scale=None, side="end"):
    features, members, lost = defined(cloud, grid)
    features = features if grid.channels_last else features.T[None]
    features = features if scale is None else np.rint(features / F(scale)).clip(-128, 127).astype(np.int8)
    result = pillars(guarded(cloud, side), grid, guarded(np.ones_like(features), side), scale=scale)
    np.testing.assert_array_equal(result.features, features, strict=True)
    spare = grid.max_pillars - len(members)
    assert result.coordinates[0, 0].tolist() == [[0, 0, *cell] for cell in members] + [[0, -1, -1, -1]] * spare
    assert result.points.tolist() == [len(points) for points in members.values()] + [0] * spare
    assert result[3:] == (len(members), *lost)
    return result


@pytest.mark.parametrize(
    ("changes", "scale"),
    [
        ({}, None),
        ({}, 1 / 128),
        ({"encoding": "raw", "channels": 3, "channels_last": True}, None),
        ({"encoding": "offsets", "channels": 4}, None),
    ],
)
def test_points_over_a_cap_are_counted_and_the_rest_keep_their_order(host, random, changes, scale):
    grid = replace(SMALL, **changes)
    cloud = F(random.uniform((-2.2, -0.2, -1.2, 0, 0), (2.2, 3.2, 1.2, 255, 1), (1200, 5))[:, : grid.channels])
    cloud[:5, :2] = [(np.nan, 1), (np.inf, 1), (-2, 0), (2, 1), np.nextafter(F([2, 3]), F(0))]
    cloud[:5, 2] = 0
    result = check(cloud, grid, scale)
    assert min(result.outside, result.over_pillar_cap, result.over_point_cap) > 50
    assert check(cloud[:20], grid, scale, "start").used < 20
    assert check(cloud[:0], grid, scale).used == 0


def test_the_presets_have_their_published_shapes():
    assert (PRESETS["kitti"].size, PRESETS["nuscenes"].size) == ((432, 496), (512, 512))
    result = pillars([[0.1, -51.1, 1, 51, 0.25]], "nuscenes")
    assert (result.features.shape, result.coordinates.shape) == ((1, 5, 20, 40_000), (1, 1, 40_000, 4))
    assert result.coordinates[0, 0, 0].tolist() == [0, 0, 0, 256]
    np.testing.assert_allclose(result.features[0, :, 0, 0], [51.3 / 102.4, 0.1 / 102.4, 0.75, 0.2, 0.25], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "file"), [("kitti", "kitti_000008.bin"), ("nuscenes", "nuscenes.pcd.bin")])
def test_real_sweeps(real_data, name, file):
    grid = PRESETS[name]
    assert check(np.fromfile(real_data / "lidar" / file, F).reshape(-1, grid.channels), grid).used > 3000


def test_refusals():
    for call, message in [
        (lambda: pillars(np.zeros((9, 4)), "nuscenes"), r"\(N, 5\)"),
        (lambda: pillars(np.zeros((9, 4)), "kiti"), "did you mean"),
        (lambda: pillars(np.zeros((9, 4)), "kitti", scale=0), "scale must"),
        (lambda: replace(SMALL, x=(2, -2)), "rise"),
        (lambda: replace(SMALL, cell=(0, 1)), "positive"),
        (lambda: replace(SMALL, z=(0, np.inf)), "finite"),
        (lambda: replace(SMALL, cell=(1e-6, 1e-6)), "limit"),
        (lambda: replace(SMALL, max_points=0), "caps"),
    ]:
        with pytest.raises(visoc.ArgumentError, match=message):
            call()
