import http.client
import json
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from PIL import Image
from support import networks
from support.cameras import wait_until
from support.clips import number_of
from support.pipelines import detections, noise, rgb, through

import visoc
from visoc.pipeline import Crops, JsonLines, Page, Pipeline, Record, Snapshots, Track


def test_lines_of_many_cameras_are_added_to_one_file_and_can_be_read_meanwhile(files, tmp_path):
    path = tmp_path / "found.jsonl"
    path.write_text('{"from": "yesterday"}\n')
    pipeline, lines = Pipeline(), JsonLines(path)
    for name in "ab":
        pipeline.add_camera(files / "numbers.mp4", name, stages=[lambda _: detections((1, 2, 3, 4))], sinks=[lines])
    with pipeline:
        pipeline.wait()
        old, *new = map(json.loads, path.read_text().splitlines())
    assert (old, len(new)) == ({"from": "yesterday"}, 60)
    assert [line for line in new if line["camera"] == "b"] == [
        {"camera": "b", "channel": "b", "source": str(files / "numbers.mp4"), "frame": k, "time": k / 25}
        | {"width": 64, "height": 48, "detections": [{"box": [1, 2, 3, 4], "score": 0.9, "class": 0, "label": "thing"}]}
        for k in range(30)
    ]


def test_empty_frames_can_be_left_out(capsys):
    stage = lambda item: detections(*[(0, 0, 5, 5)] * (item.number == 2))  # noqa: E731
    through([rgb(noise())] * 4, stages=[stage], sinks=[JsonLines(skip_empty=True)])
    assert json.loads(capsys.readouterr().out)["frame"] == 2


def test_no_sink_writes_to_an_input(files):
    pipeline = Pipeline()
    pipeline.add_camera(files / "numbers.mp4", sinks=[JsonLines(files / "numbers.mp4")])
    with pytest.raises(visoc.ArgumentError, match="also an input"):
        pipeline.run()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_ends_the_pipeline_with_its_cause_and_a_playable_recording(files, tmp_path):
    pipeline = Pipeline()
    pipeline.add_camera(files / "numbers.mp4", loop=True, sinks=[Record(tmp_path), JsonLines("/dev/full")])
    with pytest.raises(visoc.FileError, match="cannot write /dev/full: No space left"):
        pipeline.run()
    assert number_of(next(visoc.read_video(*tmp_path.iterdir()))) == 0


def test_segments_hold_every_frame_once_and_a_second_run_replaces_none(files, tmp_path):
    for _ in range(2):
        pipeline = Pipeline()
        pipeline.add_camera(files / "numbers.mp4", "door", sinks=[Record(tmp_path / "videos", seconds=0.48)])
        pipeline.run()
    segments = []
    for path in (tmp_path / "videos").glob("door_*.mp4"):
        with av.open(path) as container:
            segments.append([number_of(visoc.Frame.from_av(picture)) for picture in container.decode(video=0)])
    assert sorted(segments) == sorted([[*range(12)], [*range(12, 24)], [*range(24, 30)]] * 2)


def test_results_are_drawn_in_the_channel_s_pixels_on_a_copy(tmp_path):
    found = {"stages": [lambda _: detections((80, 80, 240, 160))], "size": (160, 120)}
    (item,) = through([rgb(np.zeros((240, 320, 3)))], found, sinks=[Snapshots(tmp_path, quality=100)])
    drawn = np.asarray(Image.open(*tmp_path.iterdir()).convert("L")) > 80
    assert (np.flatnonzero(drawn[60]).tolist(), np.flatnonzero(drawn.any(1))[-1]) == ([40, 41, 118, 119], 79)
    assert not item.frame.planes[0].any()


def test_snapshots_keep_their_interval_and_wait_for_a_label(tmp_path):
    stage = lambda item: detections((0, 0, 5, 5), labels=["cat" if item.number >= 3 else "dog"])  # noqa: E731
    through(
        [rgb(noise(), k / 10) for k in range(15)], stages=[stage], sinks=[Snapshots(tmp_path, every=0.5, only="cat")]
    )
    assert sorted(int(path.stem[-6:]) for path in tmp_path.iterdir()) == [3, 8, 13]


def test_each_track_is_cropped_once_at_full_resolution_under_any_label(tmp_path):
    photo = networks.photo(0, (240, 180))
    boxes = [(20, 20, 120, 100), (150, 60, 200, 170)]
    stages = [lambda item: detections(*boxes[: 1 + (item.number > 1)], labels=["../a", "b"][: 1 + (item.number > 1)])]
    frames = [rgb(photo, time) for time in range(5)]
    through(frames, size=(32, 24), stages=[*stages, Track()], sinks=[Crops(tmp_path / "crops")])
    saved = sorted((tmp_path / "crops").iterdir())
    assert [path.name.split("_", 3)[3] for path in saved] == ["000000_---a_id1.jpg", "000002_b_id2.jpg"]
    for path, (x1, y1, x2, y2) in zip(saved, boxes, strict=True):
        assert abs(np.asarray(Image.open(path), int) - photo[y1:y2, x1:x2]).mean() < 8


def get(page, path, host=None):
    connection = http.client.HTTPConnection(urlsplit(page.url).netloc, timeout=30)
    connection.request("GET", path, headers={"Host": host} if host is not None else {})
    answer = connection.getresponse()
    return answer.status, answer.read(), connection.close()


def test_the_page_serves_status_pictures_and_metrics_to_its_own_names_only():
    page = Page(0, names=["barn.example"])
    with Pipeline() as pipeline:
        camera = pipeline.add_camera(name="门 1", covers=[(0, 0, 1, 0.5)], sinks=[page])
        camera.push(rgb(np.full((900, 1600, 3), 200)))
        wait_until(lambda: camera.status().frames)
        assert page.url.startswith("http://127.0.0.1:")
        (status,) = json.loads(get(page, "/status.json")[1])
        assert (status["channel"], status["state"], status["size"]) == ("门 1", "running", [1600, 900])
        shown = visoc.read_image(get(page, "/frame.jpg?channel=%E9%97%A8%201")[1]).to_array("gray")
        assert (shown.shape, shown[100, 400], shown[300, 400]) == ((450, 800), 0, pytest.approx(200, abs=2))
        metrics = get(page, "/metrics")[1].decode().splitlines()
        assert {'visoc_frames_total{camera="门 1",channel="门 1"} 1', "# TYPE visoc_up gauge"} <= set(metrics)
        for host, code in {
            "localhost:1": 200,
            "Barn.example": 200,
            "[::1]": 200,
            "other.example": 403,
            "192.0.2.1": 403,
            "[": 403,
            "": 403,
        }.items():
            assert [get(page, path, host)[0] for path in ("/", "/metrics")] == [code] * 2
        assert [get(page, path)[0] for path in ("/frame.jpg?channel=x", "/nothing")] == [404] * 2
        camera.remove()
        assert get(page, "/status.json")[1] == b"[]"


def test_a_port_in_use_stops_the_start(files):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        pipeline = Pipeline()
        pipeline.add_camera(files / "numbers.mp4", sinks=[Page(taken.getsockname()[1])])
        with pytest.raises(visoc.Error, match=r"cannot serve the live page .* in use"):
            pipeline.run()


@pytest.mark.slow
def test_the_page_in_a_browser_follows_its_cameras_and_keeps_text_as_text(camera):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    label, expect = "<img src=x onerror=document.title='run'>", sync_api.expect
    expect.set_options(timeout=60_000)
    pipeline, page, sources = Pipeline(), Page(0), [camera(), camera(size=(96, 64))]
    for name, source in zip(("door", "yard"), sources, strict=True):
        stages = [lambda _: detections((5, 5, 30, 30), labels=[label])]
        pipeline.add_camera(source.address.replace("//", "//admin:hunter2@"), name, stages=stages, sinks=[page])
    with sync_api.sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
        requests, complaints = [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        with pipeline:
            tab.goto(page.url)
            expect(tab.locator("#summary")).to_contain_text("2 of 2 running")
            expect(tab.locator(".found")).to_have_text([label] * 2)
            for image, width in zip(tab.locator("main img").all(), (64, 96), strict=True):
                expect(image).to_have_js_property("naturalWidth", width)
            expect(tab.locator(".age").first).to_contain_text(" ms")
            sources[0].absent = True
            expect(tab.locator(".state")).to_have_text(["lost", "running"])
            assert "hunter2" not in tab.content()
            assert (tab.title(), complaints) == ("visoc", [])
            assert all(url.startswith(page.url) for url in requests)
            assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
            pipeline["door"].remove()
            expect(tab.locator("h2")).to_have_text(["yard"])
        expect(tab.locator("#summary")).to_contain_text("does not answer")
