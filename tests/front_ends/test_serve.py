"""`runecoral serve`, with pyzmq as the client."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import numpy as np
import pytest
import zmq

COMMAND = os.environ.get("RUNECORAL_TEST_COMMAND", Path(sys.executable).with_name("runecoral"))
LEFT = (0.25, 0.0, 0.75, 0.5)
RIGHT = (0.125, 0.5, 0.5, 1.0)
BLUE = models.picture(0, 0, 192)


class Servers:
    """Servers that share a store."""

    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "store"
        self.processes = []

    def start(self, endpoint=None, environment=None):
        endpoint = endpoint or f"ipc://{self.folder}/cache/{len(self.processes)}"
        command = [COMMAND, "serve", "--json", "--endpoint", endpoint, "--store", self.store]
        self.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
        return json.loads(self.processes[-1].stdout.readline())["listening"]

    def stop(self):
        for process in self.processes:
            assert process.poll() is None
            process.kill()
            process.communicate()
        self.processes = []


@pytest.fixture
def servers(tmp_path_factory):
    # A socket's path must be short.
    servers = Servers(tmp_path_factory.mktemp("s"))
    yield servers
    servers.stop()


class Client:
    def __init__(self, *endpoints, **options):
        self.socket = zmq.Context.instance().socket(zmq.REQ)
        self.socket.linger = 0
        self.socket.rcvtimeo = 60_000
        for name, value in options.items():
            setattr(self.socket, name, value)
        for endpoint in endpoints:
            self.socket.connect(endpoint)

    def ask(self, header, *frames):
        self.socket.send_multipart([header if isinstance(header, bytes) else json.dumps(header).encode(), *frames])
        header, *frames = self.socket.recv_multipart()
        return json.loads(header), frames

    def offer(self, name):
        reply, _ = self.ask({"model_request": True, "model_name": name})
        assert reply == {"model_available": False, "model_loaded": False}

    def upload(self, model, name):
        return self.ask({"model_data": True, "model_name": name}, model)[0]

    def shake_hands(self, model, name="model.tflite"):
        self.offer(name)
        assert self.upload(model, name) == {"model_saved": True, "model_loaded": True}
        return self

    def send(self, tensor):
        return self.ask({"shape": tensor.shape, "dtype": tensor.dtype.name, "model_type": "ssd"}, tensor.tobytes())

    def detect(self, tensor=BLUE):
        header, [rows] = self.send(tensor)
        assert header == {"shape": [20, 6], "dtype": "float32"}
        return np.frombuffer(rows, np.float32).reshape(20, 6)

    def box(self, tensor=BLUE):
        return tuple(self.detect(tensor)[0, 2:])

    def assert_unanswered(self):
        self.socket.rcvtimeo = 1000
        with pytest.raises(zmq.Again):
            self.send(BLUE)


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:*"])
def test_rows_are_class_score_and_box(servers, endpoint):
    client = Client(servers.start(endpoint)).shake_hands(models.detector(RIGHT))
    assert client.detect().tolist() == [[1, 0.75, *RIGHT]] + [[0] * 6] * 19
    assert client.detect(models.picture(0, 128, 0))[0].tolist() == [0, 0.5, *RIGHT]
    assert not client.detect(models.picture(0, 100, 0)).any()


def test_each_of_frigates_layouts_and_types_gives_the_same(servers):
    client = Client(servers.start()).shake_hands(models.detector(LEFT))
    frame = np.random.default_rng(0).integers((0, 0, 150), (90, 90, 250), BLUE.shape).astype(np.uint8)
    expected = client.detect(frame)
    assert expected[0, 0] == 1
    for axes in (0, 3, 1, 2), (1, 2, 0, 3), (1, 2, 3, 0):
        for values in frame, frame.astype(np.float32), frame.astype(np.float32) / 255:
            np.testing.assert_array_equal(client.detect(values.transpose(axes)), expected)
    assert client.box(models.picture(0, 0, 1).astype(np.float32)) == LEFT


def test_two_files_of_one_name_are_two_models(servers):
    endpoint = servers.start()
    first = Client(endpoint).shake_hands(models.detector(LEFT))
    second = Client(endpoint).shake_hands(models.detector(RIGHT))
    assert (first.box(), second.box()) == (LEFT, RIGHT)
    assert first.shake_hands(models.detector(RIGHT)).box() == RIGHT


def test_a_client_gets_no_model_but_its_own(servers):
    endpoint = servers.start()
    owner = Client(endpoint).shake_hands(models.detector(LEFT), "a.tflite")
    other = Client(endpoint)
    other.offer("b.tflite")
    other.assert_unanswered()
    Client(endpoint).assert_unanswered()

    refused = Client(endpoint).shake_hands(models.detector(LEFT))
    assert "not a valid" in refused.upload(b"junk", "model.tflite")["error"]
    assert "refused" in refused.send(BLUE)[0]["error"]
    assert "128 MiB" in owner.upload(bytes(129 << 20), "a.tflite")["error"]
    assert "refused" in owner.send(BLUE)[0]["error"]
    servers.stop()
    servers.start(endpoint)
    refused.assert_unanswered()


def test_a_client_in_doubt_is_told_in_the_end(servers):
    header, [rows] = Client(servers.start()).send(BLUE)
    assert "has not sent its model" in header["error"] and rows == bytes(480)


def test_a_client_that_lost_its_connection_is_served(servers):
    endpoint = servers.start()
    client = Client(endpoint).shake_hands(models.detector(LEFT))
    client.socket.close()
    time.sleep(0.5)
    assert Client(endpoint).box() == LEFT


def test_after_a_restart_a_client_is_served_if_its_model_is_not_in_doubt(servers):
    endpoint = servers.start()
    small = Client(endpoint).shake_hands(models.detector(LEFT, side=16))
    first = Client(endpoint).shake_hands(models.detector(LEFT))
    Client(endpoint).shake_hands(models.detector(RIGHT))
    servers.stop()
    servers.start(endpoint)
    assert small.box(models.picture(0, 0, 192, side=16)) == LEFT
    first.assert_unanswered()


def test_the_store_is_bounded_and_then_vouches_for_no_model(servers):
    endpoint = servers.start()
    first = Client(endpoint).shake_hands(models.detector(LEFT))
    client = Client(endpoint)
    for side in range(4, 20):
        client.shake_hands(models.detector(LEFT, side=side))
    client.shake_hands(models.detector(RIGHT))
    assert len(list(servers.store.glob("*.tflite"))) == 16
    first.assert_unanswered()
    Client(endpoint).assert_unanswered()


def test_a_name_is_never_a_path(servers):
    client = Client(servers.start())
    for name in "../escaped.tflite", str(servers.folder / "absolute"), "", "\0\n", "é" * 500:
        assert client.shake_hands(models.detector(LEFT), name).box() == LEFT
    assert {path.name for path in servers.folder.iterdir()} == {"cache", "store"}


def test_a_malformed_request_gets_an_error_and_the_client_goes_on(servers):
    client = Client(servers.start()).shake_hands(models.detector(LEFT))
    good = {"shape": BLUE.shape, "dtype": "uint8"}
    pixels = BLUE.tobytes()
    for request, phrase in [
        ([b"{"], "not JSON"),
        ([b" " * 5000], "over 4096"),
        ([[]], "2 frames"),
        ([good, pixels, b"x"], "2 frames"),
        ([good, pixels[1:]], "3071 values"),
        ([{**good, "shape": [2**62, 2**62, 1, 3]}, pixels], "do not make"),
        ([{**good, "shape": [1, -32, 32, 3]}, pixels], "positive"),
        ([{**good, "shape": [3072]}, pixels], "colour picture"),
        ([{**good, "shape": [1, 16, 64, 3]}, pixels], "width to 32"),
        ([{**good, "dtype": "int64"}, pixels], "int64"),
        ([{**good, "dtype": "float32"}, np.full(3072, np.nan, np.float32).tobytes()], "from 0 to 1"),
        ([good, *[b"x"] * 20], "too many frames"),
        ([good, bytes(129 << 20)], "128 MiB"),
    ]:
        header, [rows] = client.ask(*request)
        assert phrase in header["error"] and rows == bytes(480)
    assert "model_name" in client.ask({"model_request": True})[0]["error"]
    assert client.box() == LEFT
    assert not client.upload(models.plus_one(), "sum.tflite")["model_loaded"]


def test_strangers_and_idle_connections_hold_up_no_client(servers):
    endpoint = servers.start("tcp://127.0.0.1:*")
    client = Client(endpoint, heartbeat_ivl=20, heartbeat_timeout=5000, req_correlate=1)
    client.shake_hands(models.detector(LEFT))
    Client(endpoint).shake_hands(models.detector(RIGHT))
    address = ("127.0.0.1", int(endpoint.rpartition(":")[2]))
    idle = [socket.create_connection(address, timeout=60) for _ in range(100)]
    idle[-1].sendall(b"GET / HTTP/1.1\r\n\r\n")
    for closed in idle[0], idle[-1]:
        assert len(closed.makefile("rb").read()) <= 64
    time.sleep(0.1)
    assert client.box() == LEFT


def test_no_file_and_no_running_server_is_displaced(servers):
    (servers.folder / "notes").write_text("mine")
    for endpoint in servers.start(), f"ipc://{servers.folder}/notes":
        command = [COMMAND, "serve", "--endpoint", endpoint, "--store", servers.store]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert finished.returncode == 1 and "cannot listen" in finished.stderr
    assert (servers.folder / "notes").read_text() == "mine"


def test_servers_behind_a_proxy_know_each_others_clients(servers):
    context = zmq.Context()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    port = front.bind_to_random_port("tcp://127.0.0.1")
    for _ in range(3):
        back.connect(servers.start())

    def forward():
        try:
            zmq.proxy(front, back)
        except zmq.ContextTerminated:
            front.close(0)
            back.close(0)

    def boxes(box):
        client = Client(f"tcp://127.0.0.1:{port}").shake_hands(models.detector(box))
        return {client.box() for _ in range(30)}

    threading.Thread(target=forward, daemon=True).start()
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(boxes, [LEFT, RIGHT] * 2)) == [{LEFT}, {RIGHT}] * 2
    context.term()


def test_one_client_can_use_several_servers(servers):
    client = Client(*(servers.start() for _ in range(3))).shake_hands(models.detector(RIGHT))
    assert {client.box() for _ in range(9)} == {RIGHT}


@pytest.fixture
def packed(tmp_path):
    (tmp_path / "ssd.tflite").write_bytes(models.detector(LEFT))
    (tmp_path / "ssd_edgetpu.tflite").write_bytes(models.detector(LEFT, compiled=True))
    subprocess.run(
        [COMMAND, "pack", "ssd_edgetpu.tflite", "ssd.tflite", "--output", "packed"], cwd=tmp_path, check=True
    )
    return (tmp_path / "packed").read_bytes()


def backend(client):
    """The stand-in's scores are noise, which for this picture is not the twin's answer."""
    return "cpu" if client.detect()[0].tolist() == [1, 0.75, *LEFT] else "edgetpu"


def ask_until(client, wanted):
    deadline = time.monotonic() + 60
    while backend(client) != wanted:
        assert time.monotonic() < deadline


def test_frames_are_spread_over_the_devices(servers, with_device, packed, tmp_path):
    # The latency makes the deadline long enough for a busy machine.
    environment = with_device(DEVICES=4, LATENCY_MS=200, LOG=tmp_path / "log")
    client = Client(servers.start(environment=environment)).shake_hands(packed)
    before = (tmp_path / "log").read_text()
    assert {backend(client) for _ in range(8)} == {"edgetpu"}
    during = (tmp_path / "log").read_text().removeprefix(before)
    assert [during.count(f"device={device}") for device in range(4)] == [2] * 4


def test_four_clients_lose_no_frame_to_a_replug(servers, with_device, packed, tmp_path):
    plug = tmp_path / "plug"
    plug.touch()
    endpoint = servers.start(environment=with_device(PRESENT_FILE=plug))
    clients = [Client(endpoint).shake_hands(packed) for _ in range(4)]

    def until(wanted):
        with ThreadPoolExecutor() as threads:
            list(threads.map(ask_until, clients, [wanted] * 4))

    until("edgetpu")
    plug.unlink()
    until("cpu")
    plug.touch()
    until("edgetpu")


def test_a_device_that_keeps_hanging_gets_only_a_multiple_of_its_usual_time(servers, with_device, packed, capfd):
    client = Client(servers.start(environment=with_device(HANG_AFTER=20))).shake_hands(packed)
    units = []
    # Each context reports each hang.
    while len(units) < 10:
        ask_until(client, "edgetpu")
        ask_until(client, "cpu")
        units += re.findall(r"within [\d.]+(m?s)", capfd.readouterr().err)
    assert set(units) == {"ms"}


def test_a_device_that_comes_late_and_hangs_gets_no_frame(servers, with_device, packed, tmp_path):
    environment = with_device(PRESENT_FILE=tmp_path / "plug", HANG_AFTER=0, LOG=tmp_path / "log")
    client = Client(servers.start(environment=environment)).shake_hands(packed)
    (tmp_path / "plug").touch()
    (tmp_path / "log").touch()
    deadline = time.monotonic() + 60
    while "hung" not in (tmp_path / "log").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert backend(client) == "cpu"


def test_a_wait_for_other_models_does_not_count_against_the_device(servers, with_device, packed, capfd):
    endpoint = servers.start(environment=with_device(LATENCY_MS=150))
    clients = [Client(endpoint).shake_hands(packed + bytes(number)) for number in range(5)]
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda client: {backend(client) for _ in range(4)}, clients)) == [{"edgetpu"}] * 5
    assert "busy" not in capfd.readouterr().err
