#!/usr/bin/env python3
"""Measures what the Python package and `runecoral serve` add to an inference.

    tools/benchmark_front_ends.py invoke MODEL    # a Python invoke(), against LiteRT's
    tools/benchmark_front_ends.py serve           # a 320x320 frame over IPC

It needs the wheel, and tools/requirements.txt.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import runecoral
import zmq
from ai_edge_litert import interpreter as litert

from litert_support.model import Graph, Node, Tensor, serialize

SIDE = 320


def time_invoke(model: Path) -> None:
    interpreters = {"runecoral": runecoral.Interpreter(model), "LiteRT": litert.Interpreter(str(model))}
    times: dict[str, list[float]] = {name: [] for name in interpreters}
    for interpreter in interpreters.values():
        interpreter.allocate_tensors()
    for _ in range(21):
        for name, interpreter in interpreters.items():
            times[name].append(timeit.timeit(interpreter.invoke, number=10_000) / 10_000)
    for name, rounds in times.items():
        print(f"{name}: median {statistics.median(rounds) * 1e6:.2f} µs, best round {min(rounds) * 1e6:.2f} µs")


def idle_detector() -> bytes:
    """An SSD that reads one pixel, so that nearly all of a request's time is the server's."""

    def constant(kind: str, values: object) -> Tensor:
        return Tensor(kind, np.array(values, np.int32 if kind == "i32" else np.float32), role="constant")

    unit = (1 / 256, 0)
    image = Tensor("qu8", np.zeros((1, SIDE, SIDE, 3)), unit, role="input")
    pixel = Tensor("qu8", np.zeros((1, 1, 1, 3)), unit)
    row = Tensor("qu8", np.zeros((1, 1, 3)), unit)
    scores = Tensor("f32", np.zeros((1, 1, 3)))
    outputs = [Tensor("f32", np.zeros(shape)) for shape in [(1, 1, 4), (1, 1), (1, 1), (1,)]]
    options = {
        **dict.fromkeys(["max_detections", "max_classes_per_detection"], 1),
        **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale", "nms_iou_threshold"], 1.0),
        "nms_score_threshold": 0.0,
        "num_classes": 2,
    }
    boxes = [constant("f32", [[[0] * 4]]), scores, constant("f32", [[0.5] * 4])]
    nodes = [
        Node("SLICE", [image, constant("i32", [0] * 4), constant("i32", pixel.shape)], [pixel], {}),
        Node("RESHAPE", [pixel, constant("i32", row.shape)], [row], {}),
        Node("DEQUANTIZE", [row], [scores], {}),
        Node("TFLite_Detection_PostProcess", boxes, outputs, options),
    ]
    return serialize([Graph([image], nodes, outputs)])


def time_serve(folder: str) -> None:
    endpoint = f"ipc://{folder}/socket"
    command = [sys.executable, "-m", "runecoral", "serve", "--endpoint", endpoint, "--store", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server, zmq.Context().socket(zmq.REQ) as client:

        def ask(header: dict[str, object], payload: bytes) -> float:
            started = time.perf_counter()
            client.send_multipart([json.dumps(header).encode(), payload])
            if error := json.loads(client.recv_multipart()[0]).get("error"):
                raise RuntimeError(error)
            return time.perf_counter() - started

        try:
            client.connect(endpoint)
            ask({"model_data": True, "model_name": "idle"}, idle_detector())
            frame = np.full((1, SIDE, SIDE, 3), 200, np.uint8)
            times = sorted(ask({"shape": frame.shape, "dtype": "uint8"}, frame.tobytes()) for _ in range(5000))
        finally:
            server.terminate()
    print(f"round trip: median {statistics.median(times) * 1e3:.3f} ms, p99 {times[-50] * 1e3:.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("invoke").add_argument("model", type=Path)
    commands.add_parser("serve")
    arguments = parser.parse_args()
    if arguments.command == "invoke":
        time_invoke(arguments.model)
    else:
        with tempfile.TemporaryDirectory() as folder:
            time_serve(folder)


if __name__ == "__main__":
    main()
