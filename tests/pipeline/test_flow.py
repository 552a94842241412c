"""Order, loss, sharing and endings."""

import threading
import time
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support.cameras import wait_until
from support.clips import number_of, write_clip
from support.pipelines import noise, rgb, through

import visoc
from visoc.pipeline import NoFrameError, Pipeline, PipelineError
from visoc.pipeline.legs import Step
from visoc.pipeline.pool import FramePool
from visoc.pipeline.stages import Stage


class Busy(Stage):
    """Holds a core as a model does, for `seconds()` on each frame."""

    def __init__(self, seconds):
        self.seconds, self.inside, self.most, self.order = seconds, [], 0, []

    def start(self, channel):
        def run(item):
            self.inside.append(item)
            self.most = max(self.most, len(self.inside))
            self.order.append(item.camera)
            time.sleep(self.seconds())
            self.inside.pop()
            return item

        return Step("busy", run, "parallel", infers=True)


class InOrder(Stage):
    """A brief step, which fails unless it gets each frame alone and in turn."""

    def start(self, channel):
        seen = []

        def run(item):
            assert item.number == len(seen)
            time.sleep(0)
            seen.append(item.number)
            return item

        return Step("in order", run, "brief")


def test_a_file_loses_no_frame_and_keeps_its_order_behind_uneven_stages_and_a_slow_sink(files, random):
    pipeline, slow, quick = Pipeline(), [], []
    uneven = Busy(lambda: random.uniform(0, 0.004))
    camera = pipeline.add_camera(files / "numbers.mp4", stages=[uneven, lambda item: None, uneven])
    camera.add_channel("slow", sinks=[lambda item: time.sleep(0.005), slow.append])
    camera.add_channel("quick", size=(32, 24), sinks=[quick.append])
    pipeline.run()
    for items in (slow, quick):
        assert [(item.number, number_of(item.frame)) for item in items] == [(k, k) for k in range(30)]
    assert {(each.state, each.frames, each.dropped) for each in pipeline.status().values()} == {("ended", 30, 0)}


@pytest.mark.parametrize("seed", range(8))
def test_any_tree_of_channels_gives_every_frame_to_every_leaf(seed):
    random, pipeline, seen = np.random.default_rng(seed), Pipeline(), []
    channels = [camera := pipeline.add_camera()]
    kinds = [Busy(lambda: random.choice([0, 0, 0, 0.001])), lambda item: None, InOrder()]
    for number in range(6):
        stages = [kinds[k] for k in random.integers(0, 3, random.integers(0, 5))]
        channels.append(channels[random.integers(len(channels))].add_channel(f"c{number}", stages=stages))
    for channel in channels:
        seen.append([])
        channel.add_channel(f"end{len(seen)}", sinks=[seen[-1].append])
    with pipeline:
        for _ in range(60):
            camera.push(rgb(noise((4, 4))))
    assert all([item.number for item in items] == list(range(60)) for items in seen)


def test_a_reader_holds_a_file_back_at_its_depth(files):
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(files / "numbers.mp4")
        time.sleep(0.05)  # nothing sees the frames yet, so none may move
        reader = camera.reader(depth=3)
        wait_until(lambda: camera.status().frames == 3)
        assert not pipeline.wait(0.05)
        assert camera.status().frames == 3
        assert [number_of(item.frame) for item in reader] == list(range(30))


def test_a_reader_that_is_left_or_never_read_blocks_neither_the_others_nor_the_end(files):
    pipeline = Pipeline()
    camera = pipeline.add_camera(files / "numbers.mp4", size=(8, 8))
    left = camera.reader()
    for _ in left:
        break
    assert pipeline.wait(30)
    pipeline.stop()
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(files / "numbers.mp4", size=(8, 8))
        unread = camera.reader(depth=1)
        wait_until(lambda: camera.status().frames)
    numbers = [item.number for item in unread]
    assert numbers == list(range(len(numbers)))


def test_a_live_reader_keeps_the_newest_and_counts_the_rest():
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(live=True)
        reader = camera.reader(depth=3)
        for _ in range(10):
            camera.push(rgb(noise()))
        assert [reader.get().number for _ in range(3)] == [7, 8, 9]
        assert camera.status().dropped == 7
        with pytest.raises(NoFrameError):
            reader.get(0.01)


def test_a_file_can_be_paused_and_stepped(files):
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(files / "numbers.mp4", paused=True)
        reader = camera.reader(depth=100)
        for count, expected in ((1, [0]), (3, [1, 2, 3])):
            camera.step(count)
            assert [reader.get(30).number for _ in expected] == expected
            with pytest.raises(NoFrameError):
                reader.get(0.05)
        assert camera.status().state == "paused"
        camera.play()
        assert [item.number for item in reader] == list(range(4, 30))


def test_a_file_at_its_own_rate_is_never_early(files):
    pipeline, items, start = Pipeline(), [], time.monotonic()
    pipeline.add_camera(files / "photos.mp4", realtime=True, sinks=items.append)
    pipeline.run()
    assert [item.arrived - start >= k / 25 for k, item in enumerate(items)] == [True] * 6


def test_a_loop_starts_again_until_a_callback_stops_it(files):
    pipeline, items = Pipeline(), []
    pipeline.add_camera(files / "photos.mp4", loop=True, sinks=[items.append, lambda _: items[13:] and pipeline.stop()])
    pipeline.run()
    assert [item.number for item in items[:14]] == [k % 6 for k in range(14)]


def test_a_file_that_is_cut_short_gives_its_good_frames_and_then_its_error(tmp_path):
    pictures = [noise(seed=seed) for seed in range(30)]
    path = write_clip(tmp_path / "cut.mp4", pictures, options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    pipeline, expected, items = Pipeline(), [], []
    reader = pipeline.add_camera(path, size=(8, 8)).reader()
    with pytest.raises(visoc.MediaError, match="cut short"):
        expected.extend(visoc.read_video(path, threads=1))
    with pytest.raises(visoc.MediaError, match="cut short"), pipeline:
        items.extend(reader)
    assert len(items) == len(expected) > 5


def test_a_folder_goes_on_past_a_bad_file(tmp_path, caplog):
    for name in ("2.png", "10.png"):
        Image.fromarray(noise()).save(tmp_path / name)
    (tmp_path / "3.png").touch()
    pipeline, items = Pipeline(), []
    camera = pipeline.add_camera(tmp_path, sinks=[items.append])
    pipeline.run()
    assert [item.source for item in items] == [str(tmp_path / "2.png"), str(tmp_path / "10.png")]
    assert camera.feed.unreadable == 1


def test_cameras_and_channels_come_and_go_while_the_rest_lose_nothing(files):
    steady, guest, extra = [], [], []
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(files / "numbers.mp4", "steady", loop=True, sinks=[steady.append])
        for _ in range(5):
            guest.clear(), extra.clear()
            visitor = pipeline.add_camera(files / "photos.mp4", "guest", loop=True, sinks=[guest.append])
            channel = camera.add_channel("extra", size=(16, 12), sinks=[extra.append])
            channel.add_channel("inner", stages=[Busy(lambda: 0)])
            wait_until(lambda: guest and extra)
            visitor.remove(), channel.remove()
            counts, seen = (len(guest), len(extra)), len(steady)
            wait_until(lambda: len(steady) > seen + 5)  # noqa: B023
            assert (len(guest), len(extra), list(pipeline.status())) == (*counts, ["steady"])
    assert [item.number for item in steady] == [k % 30 for k in range(len(steady))]


def test_overloaded_cameras_take_turns_whatever_their_rates():
    model, pipeline = Busy(lambda: 0.01), Pipeline(threads=1)
    cameras = [pipeline.add_camera(name=f"c{number}", live=True, stages=[model]) for number in range(4)]
    frame, lock = rgb(noise((4, 4))), threading.Lock()

    def refill():  # at every inference, so that all cameras are behind however loaded the machine is
        with lock:
            for times, camera in enumerate(cameras, 2):
                for _ in range(times * (len(model.order) < 40)):
                    camera.push(frame)
        return 0

    model.seconds = refill
    with pipeline:
        refill()
        wait_until(lambda: len(model.order) >= 40)
    assert Counter(model.order[:40]) == {f"c{number}": 10 for number in range(4)}
    assert all(camera.status().dropped for camera in cameras)


def test_a_frame_that_went_stale_while_it_waited_gives_way_to_the_newest():
    release, seen = threading.Event(), []
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(live=True, sinks=[seen.append, lambda _: release.wait()])
        camera.push(rgb(noise()))
        wait_until(lambda: seen)
        for _ in range(4):
            camera.push(rgb(noise()))
        time.sleep(0.2)
        release.set()
        wait_until(lambda: camera.status().frames == 2)
    assert ([item.number for item in seen], camera.status().dropped) == ([0, 4], 3)


def test_two_models_and_four_sources_on_one_core_work_one_at_a_time(files):
    model, pipeline = Busy(lambda: 0.0005), Pipeline(threads=1)
    for _ in range(4):
        pipeline.add_camera(files / "numbers.mp4", stages=[model, lambda item: None, model])
    pipeline.run()
    assert (model.most, len(model.order)) == (1, 240)
    assert list(pipeline.status()) == ["numbers", "numbers-2", "numbers-3", "numbers-4"]


def test_a_users_device_is_shared_and_left_open(files):
    with visoc.Device(1, exclusive=False) as device:
        pipeline = Pipeline(device=device)
        camera = pipeline.add_camera(files / "numbers.mp4", stages=[Busy(lambda: 0)])
        pipeline.run()
        assert (camera.status().frames, device.submit(abs, -1).result()) == (30, 1)


def test_a_failing_stage_ends_everything_and_is_named(files):
    def my_rule(item):
        return 1 / (item.number - 7) and None

    pipeline = Pipeline()
    pipeline.add_camera(files / "numbers.mp4", "door", stages=[my_rule])
    reader = pipeline.add_camera(files / "numbers.mp4", "other", loop=True).reader()
    with pytest.raises(PipelineError, match="door: my_rule failed on frame 7: ZeroDivisionError") as failure:
        pipeline.run()
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    with pytest.raises(PipelineError, match="my_rule"):
        list(reader)
    with pytest.raises(PipelineError, match="has ended"):
        pipeline.start()


def test_a_stuck_stage_does_not_hold_up_an_interrupt(files):
    entered, release, pipeline = threading.Event(), threading.Event(), Pipeline()
    pipeline.add_camera(files / "numbers.mp4", stages=[lambda _: entered.set() or release.wait()])
    with pytest.raises(KeyboardInterrupt), pipeline:
        entered.wait()
        raise KeyboardInterrupt
    release.set()


def test_a_pushed_frame_is_copied_so_its_buffer_can_be_filled_again():
    buffer = np.zeros((4, 4, 3), np.uint8)
    items = through(buffer.fill(level) or rgb(buffer) for level in range(50))
    assert [item.frame.planes[0].max() for item in items] == list(range(50))
    assert buffer.flags.writeable


def test_the_pool_reuses_a_buffer_only_when_no_view_of_it_is_left():
    pool, like = FramePool(limit=3), rgb(noise())

    def place(frame):
        return frame.planes[0].ctypes.data

    first = pool.take(like)
    where, view = place(first), memoryview(first.planes[0][5:, ::2].T)
    del first
    assert place(pool.take(like)) != where
    del view
    assert where in [place(frame) for frame in [pool.take(like), pool.take(like)]]
    held = [pool.take(like) for _ in range(20)]
    assert (len({place(frame) for frame in held}), len(pool)) == (20, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.add_camera(sise=(4, 4)), "did you mean 'size'"),
        (lambda p: p.add_camera(rotate=45), "rotate: it should be 0, 90, 180 or 270"),
        (lambda p: p.add_camera(crop=(10, 10, 5, 20)), "crop: a region is"),
        (lambda p: p.add_camera(format="nv13"), "format: unknown pixel format"),
        (lambda p: p.add_camera(name="../up"), "a name is"),
        (lambda p: p.add_camera(0), "source: it should be a path"),
        (lambda p: p.add_camera("absent.mp4"), "No such file"),
        (lambda p: p.add_camera("admin:hunter2@door/live"), "^a source is neither a file nor an address"),
        (lambda p: p.add_camera(stages=["model.onnx"]), "stages: each should be a stage"),
        (lambda p: [p.add_camera(name="a"), p.add_camera(name="A")], "already a camera"),
        (lambda p: p.add_camera().reader(0), "depth"),
        (lambda p: p["door"], "no camera or channel 'door'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(visoc.Error, match=message):
        call(Pipeline())
