"""Cameras that are absent, silent, stalled or too fast."""

import logging
import os
import socket
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, pairwise
from urllib.parse import quote

import pytest
from PIL import Image
from support import cameras
from support.cameras import stamp_of, wait_until
from support.clips import numbered, write_clip

import visoc
from visoc.pipeline import Pipeline, Push, Record, read_pipeline
from visoc.pipeline.feed import back_off

PASSWORD = "hunter2@#!"


@pytest.fixture
def silent():
    """The port of a server that accepts, and then sends nothing."""
    with socket.create_server(("127.0.0.1", 0), backlog=256) as server:
        yield server.getsockname()[1]


@pytest.fixture
def rtsp(tmp_path_factory):
    """Starts the real server, and gives its address."""
    if not cameras.find_mediamtx():
        pytest.skip("needs mediamtx, on PATH or in VISOC_MEDIAMTX")
    with cameras.rtsp_server(tmp_path_factory.mktemp("mediamtx"), PASSWORD) as port:
        yield f"rtsp://admin:{quote(PASSWORD)}@127.0.0.1:{port}"


def state_is(channel, state):
    return wait_until(lambda: channel.status().state == state)


def goes_on(items, count=10):
    seen = len(items)
    wait_until(lambda: len(items) >= seen + count)


def test_retries_back_off_to_a_limit():
    delays = list(islice(back_off(), 8))
    assert delays == pytest.approx([0.25, 0.5, 1, 2, 4, 5, 5, 5], rel=0.201)


def test_an_absent_camera_and_one_that_stops_both_rejoin_while_a_third_goes_on(camera, caplog, tmp_path):
    absent, stopping, healthy = camera(absent=True), camera(), camera()
    pipeline, seen = Pipeline(), {"absent": [], "stopping": [], "healthy": []}
    for name, source in zip(seen, (absent, stopping, healthy), strict=True):
        timeout, more = (1, [Record(tmp_path)]) if source is stopping else (30, [])
        pipeline.add_camera(source.address, name, timeout=timeout, sinks=[seen[name].append, *more])
    with caplog.at_level(logging.INFO), pipeline:
        state_is(pipeline["absent"], "lost")
        goes_on(seen["stopping"], 3)
        stopping.stalled = True
        state_is(pipeline["stopping"], "lost")
        assert "sent nothing for 1 s" in pipeline["stopping"].status().message
        goes_on(seen["healthy"], 3)
        absent.absent, stopping.size, stopping.stalled = False, (96, 64), False
        wait_until(lambda: seen["absent"] and seen["stopping"][-1].frame.size == (96, 64))
        status = pipeline.status()
    assert (status["healthy"].reconnects, status["absent"].reconnects, status["stopping"].message) == (0, 0, "")
    assert all(a.number < b.number and a.frame.time < b.frame.time for a, b in pairwise(seen["stopping"]))
    assert sum("absent: " in message for message in caplog.messages) == 2  # lost once, and back once
    assert {next(visoc.read_video(path)).size for path in tmp_path.iterdir()} == {(64, 48), (96, 64)}


def test_a_slow_consumer_of_a_camera_has_its_drops_counted(camera):
    pipeline, items = Pipeline(), []
    door = pipeline.add_camera(camera().address, timeout=30, sinks=[lambda _: time.sleep(0.2), items.append])
    with pipeline:
        wait_until(lambda: len(items) >= 5 and items[-1].number >= 10)
    assert door.status().dropped >= items[-1].number + 1 - len(items) > 0


def test_frames_that_there_was_no_time_to_decode_count_as_dropped(camera, monkeypatch):
    def key_frames_only(self, packets, rate):
        for packet in packets:
            if packet.is_keyframe:
                yield packet
            else:
                self.skipped += 1

    monkeypatch.setattr("visoc.codec.catching_up.CatchingUp.__call__", key_frames_only)
    pipeline, items = Pipeline(), []
    door = pipeline.add_camera(camera().address, timeout=30, sinks=[items.append])
    with pipeline:
        wait_until(lambda: len(items) >= 3)
    assert [item.number for item in items] == [stamp_of(item.frame) for item in items]
    assert door.status().dropped >= items[-1].number + 1 - len(items) > 0


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_silent_server_times_out_and_is_named_without_its_password(silent, scheme, caplog):
    pipeline, start = Pipeline(), time.monotonic()
    door = pipeline.add_camera(f"{scheme}://admin:hunter2@127.0.0.1:{silent}/live", timeout=0.3)
    with pipeline:
        state_is(door, "lost")
        assert time.monotonic() - start >= 0.3
    assert "sent nothing" in caplog.text
    assert "hunter2" not in caplog.text + repr(door) + repr(pipeline.status())


@pytest.mark.parametrize(("name", "frames"), [("clip.mp4", 30), ("photo.jpg", 1)])
def test_a_file_on_a_server_loses_no_frame_and_ends(tmp_path, name, frames):
    write_clip(tmp_path / "clip.mp4", [*map(numbered, range(30))], options={"movflags": "faststart"})
    Image.fromarray(numbered(0)).save(tmp_path / "photo.jpg")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with Pipeline() as pipeline:
            reader = pipeline.add_camera(f"http://127.0.0.1:{server.server_port}/{name}", timeout=30).reader(1)
            numbers = [item.number for item in islice(reader, 40)]
        server.shutdown()
    assert numbers == list(range(frames))


def test_a_required_camera_must_answer_at_first():
    pipeline = Pipeline()
    pipeline.add_camera("/dev/video-that-is-not-there", required=True)
    with pytest.raises(visoc.Error, match="video-that-is-not-there"):
        pipeline.run()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors in /proc")  # noqa: PTH112
@pytest.mark.parametrize("times", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_a_stalled_source_started_and_stopped_many_times_leaves_nothing(silent, times):
    def held():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    threads, descriptors = held()
    for number in range(times):
        with Pipeline() as pipeline:
            pipeline.add_camera(f"rtsp://127.0.0.1:{silent}/live", timeout=2)
            time.sleep(number % 3 * 0.01)
    wait_until(lambda: held()[0] <= threads and held()[1] <= descriptors)


def test_a_silent_server_costs_a_push_its_frames_and_the_other_sinks_none(files, silent, caplog, monkeypatch):
    monkeypatch.setattr("visoc.pipeline.push._TIMEOUT", 0.2)
    pipeline, items = Pipeline(), []
    push = Push(f"rtsp://admin:hunter2@127.0.0.1:{silent}/out")
    pipeline.add_camera(files / "numbers.mp4", sinks=[push, items.append])
    pipeline.run()
    assert len(items) == 30
    assert "timed out" in caplog.text
    assert "hunter2" not in caplog.text + repr(push)


def test_a_file_is_pushed_whole(files, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        pipeline = Pipeline()
        pipeline.add_camera(files / "numbers.mp4", sinks=[Push(f"tcp://127.0.0.1:{server.getsockname()[1]}")])
        pipeline.run()
        with server.accept()[0] as client, client.makefile("rb") as received:
            (tmp_path / "sent.ts").write_bytes(received.read())
    assert len(list(visoc.read_video(tmp_path / "sent.ts"))) == 30


@pytest.mark.slow
def test_four_rtsp_cameras_one_stalled_and_one_back_at_a_new_size(rtsp, camera):
    made = [camera(publish=f"{rtsp}/{number}") for number in range(4)]
    pipeline, seen = Pipeline(), [[] for _ in made]
    doors = [pipeline.add_camera(each.address, sinks=[items.append]) for each, items in zip(made, seen, strict=True)]
    with pipeline:
        wait_until(lambda: all(seen))
        made[0].stalled, made[1].absent = True, True
        state_is(doors[1], "lost")
        state_is(doors[0], "lost")
        assert "sent nothing for 4 s" in doors[0].status().message
        made[0].stalled, made[1].size, made[1].absent = False, (128, 72), False
        goes_on(seen[0])
        wait_until(lambda: seen[1][-1].frame.size == (128, 72))
    for door, items in zip(doors[2:], seen[2:], strict=True):  # every frame that was sent came in
        assert door.status().reconnects == 0
        assert len({stamp_of(item.frame) - item.number for item in items}) == 1


@pytest.mark.slow
def test_a_channel_is_pushed_over_rtsp_and_a_wrong_password_is_reported(rtsp, camera, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PASSWORD", PASSWORD)
    server = rtsp.rpartition("@")[2]
    (tmp_path / "a.yaml").write_text(f"""
cameras:
  door:
    source: {camera().address}
    size: 128x96
    sinks:
      - push: rtsp://admin:${{PASSWORD}}@{server}/{{name}}
""")
    with read_pipeline(tmp_path / "a.yaml") as pipeline:
        reader = pipeline.add_camera(f"{rtsp}/door").reader()
        wrong = pipeline.add_camera(f"rtsp://admin:hunter3@{server}/door")
        frames = [reader.get(60).frame for _ in range(5)]
        state_is(wrong, "lost")
        assert "401" in wrong.status().message
    assert {frame.size for frame in frames} == {(128, 96)}
    assert all(stamp_of(a) < stamp_of(b) for a, b in pairwise(frames))
    assert "hunter" not in caplog.text
