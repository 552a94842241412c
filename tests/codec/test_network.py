"""Streams, through servers of the tests' own on the loopback interface."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.clips import moving, write_clip

import visoc
from visoc.codec.catching_up import CatchingUp
from visoc.codec.interrupts import Interrupter


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def address(server, scheme):
    return f"{scheme}://admin:hunter2@127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_silent_server_times_out(server, scheme):
    with pytest.raises(visoc.MediaError, match=r"sent nothing for 0\.2 s") as caught:
        visoc.read_video(address(server, scheme), timeout=0.2)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("visoc-network")]


def test_another_thread_ends_the_wait_to_open(server, pool):
    interrupter = Interrupter()
    opening = pool.submit(visoc.read_video, address(server, "rtsp"), timeout=100, interrupter=interrupter)
    with server.accept()[0]:
        interrupter.interrupt()
        assert "interrupted" in str(opening.exception(50))


@pytest.mark.parametrize("ending", ["timeout", "interrupt", "ctrl-c"])
def test_a_stream_that_stalls(server, pool, tmp_path, ending):
    data = write_clip(tmp_path / "a.ts", moving(100)).read_bytes()

    def serve():
        connection = server.accept()[0]
        connection.sendall(data)
        return connection

    serving, start = pool.submit(serve), time.monotonic()
    with visoc.read_video(address(server, "tcp"), timeout=1 if ending == "timeout" else 100) as video, serving.result():
        assert video.live
        assert [next(video).time for _ in range(90)][-1] == pytest.approx(89 / 25)
        stop = {"interrupt": video.interrupt, "ctrl-c": lambda: os.kill(os.getpid(), signal.SIGINT)}.get(ending)
        with pytest.raises(KeyboardInterrupt if ending == "ctrl-c" else visoc.MediaError):
            if stop:
                threading.Timer(0.1, stop).start()
            list(video)
    assert time.monotonic() - start < 50


def test_video_is_pushed_to_an_address(server, pool, tmp_path):
    def receive():
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            (tmp_path / "a.ts").write_bytes(stream.read())

    receiving = pool.submit(receive)
    with visoc.write_video(address(server, "tcp")) as video:
        for picture in moving(20):
            video.write(visoc.Frame.from_array(picture, "rgb24"))
    receiving.result()
    assert len(list(visoc.read_video(tmp_path / "a.ts"))) == 20


def test_a_push_to_a_silent_server_times_out(server):
    with pytest.raises(visoc.MediaError) as caught, visoc.write_video(address(server, "rtsp"), timeout=0.2) as video:
        video.write(visoc.Frame.from_array(moving(1)[0], "rgb24"))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("group", "cost"), [(10, 0.02), (10, 0.08), (1, 0.08), (1000, 0.08)])
def test_a_slow_decoder_stays_level_with_a_camera(group, cost):
    now, taken, delays = [0.0], [], []

    def camera():
        for number in range(500):
            now[0] = max(now[0], number / 25)
            yield SimpleNamespace(number=number, is_keyframe=number % group == 0)

    catching_up = CatchingUp(lambda: now[0])
    for packet in catching_up(camera(), 25):
        assert packet.is_keyframe or taken[-1] == packet.number - 1  # what it refers to was decoded
        taken.append(packet.number)
        delays.append(now[0] - packet.number / 25)
        now[0] += cost
    assert len(taken) + catching_up.skipped == 500
    if cost < 1 / 25 or group > 500:
        assert not catching_up.skipped
    else:
        assert max(delays) < 0.5 and len(taken) > 150
