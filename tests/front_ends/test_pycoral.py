"""`runecoral.pycoral`"""

import ctypes
import subprocess
import sys
import threading

import models
import numpy as np
import pytest
from runecoral.pycoral.adapters import classify, common, detect, segment
from runecoral.pycoral.adapters.detect import BBox
from runecoral.pycoral.pipeline.pipelined_model_runner import PipelinedModelRunner
from runecoral.pycoral.utils import edgetpu
from runecoral.pycoral.utils.dataset import read_label_file

FRAME = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)


def load(model):
    interpreter = edgetpu.make_interpreter(model, device=":0")
    interpreter.allocate_tensors()
    return interpreter


def test_classes_are_dequantized_and_ranked(tmp_path):
    interpreter = load(models.compiled_pair(tmp_path))
    common.set_input(interpreter, FRAME)
    interpreter.invoke()
    assert classify.num_classes(interpreter) == 12
    assert classify.get_classes(interpreter, top_k=2) == [(5, 11 / 256), (4, 10 / 256)]
    assert [found.id for found in classify.get_classes(interpreter, score_threshold=9 / 256)] == [5, 4, 3]
    np.testing.assert_array_equal(segment.get_output(interpreter), FRAME[::-1])
    interpreter.invoke()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)], ids=["tf1", "tf2"])
def test_objects_are_in_pixels_of_the_original(order):
    def reorder(model):
        model.subgraphs[0].outputs = [model.subgraphs[0].outputs[at] for at in order]

    interpreter = load(models.edited(models.detector((0.125, 0.25, 0.5, 0.75)), reorder))
    assert common.input_size(interpreter) == (32, 32)
    common.set_input(interpreter, 255)
    _, scale = common.set_resized_input(interpreter, (128, 96), lambda size: np.full((*size[::-1], 3), (0, 0, 200)))
    interpreter.invoke()
    assert scale == (0.25, 0.25)
    assert detect.get_objects(interpreter, 0.5, scale) == [(1, 150 / 256, BBox(32, 16, 96, 64))]
    assert detect.get_objects(interpreter, 0.6, scale) == []


def test_boxes():
    a, b = BBox(0, 0, 4, 2), BBox(2, 1, 6, 5)
    assert BBox.intersect(a, b) == (2, 1, 4, 2)
    assert BBox.union(a, b) == (0, 0, 6, 5)
    assert BBox.iou(a, b) == 2 / 22
    assert BBox.iou(a, a.translate(5, 3)) == 0
    assert a.scale(0.5, 2).map(int) == (0, 0, 2, 4)


def test_run_inference_takes_longer_input_of_each_kind_while_a_view_lives(tmp_path):
    interpreter = load(models.compiled_pair(tmp_path))
    output = common.output_tensor(interpreter, 0)
    data = np.arange(20, dtype=np.uint8)
    pointer = (ctypes.c_void_p(data.ctypes.data + 2), 18)
    for start, source in enumerate([data, data[1:].tobytes(), pointer]):
        edgetpu.run_inference(interpreter, source)
        np.testing.assert_array_equal(output[0], FRAME[::-1] + start)
    with pytest.raises(ValueError, match="input size=3, expected=12"):
        edgetpu.run_inference(interpreter, b"abc")
    with pytest.raises(TypeError, match="list"):
        edgetpu.run_inference(interpreter, [0] * 12)


@pytest.mark.parametrize(
    "text, labels",
    [
        ("cat\n\nfire truck\n", {0: "cat", 1: "", 2: "fire truck"}),
        ("\ufeff1  cat\r\n7:fire truck\r\n", {1: "cat", 7: "fire truck"}),
        ("1 cat\n2 dog\n\n", {1: "cat", 2: "dog"}),
    ],
)
def test_label_files(tmp_path, text, labels):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_label_file(tmp_path / "labels.txt") == labels


def test_devices_are_listed_truthfully(with_device):
    assert edgetpu.list_edge_tpus() == []
    script = "from pycoral.utils.edgetpu import *; print([found['type'] for found in list_edge_tpus()])"
    assert subprocess.check_output([sys.executable, "-c", script], env=with_device(DEVICES=2)) == b"['usb', 'usb']\n"


def segments(folder):
    return [load(models.compiled_pair(folder, source, source, target)) for source, target in ["ab", "bc", "cd"]]


def test_a_pipeline_answers_in_order_and_then_ends(tmp_path):
    runner = PipelinedModelRunner(segments(tmp_path))
    runner.set_input_queue_size(1)
    runner.set_output_queue_size(1)

    def produce():
        frame = FRAME.copy()
        for _ in range(50):
            runner.push({"a": frame})
            frame += 1
        runner.push({})

    threading.Thread(target=produce).start()
    results = [result["d"][0].tolist() for result in iter(runner.pop, None)]
    assert results == [(FRAME[::-1] + number).tolist() for number in range(50)]
    assert runner.pop() is None
    with pytest.raises(RuntimeError, match="turned off"):
        runner.push({"a": FRAME})


def test_a_pipeline_refuses_what_does_not_fit(tmp_path):
    with pytest.raises(ValueError, match="segment 1 takes"):
        PipelinedModelRunner(segments(tmp_path)[::2])
    runner = PipelinedModelRunner(segments(tmp_path))
    for request in {"b": FRAME}, {"a": FRAME.astype(np.int8)}, {"a": FRAME[:1]}:
        with pytest.raises(ValueError):
            runner.push(request)


def test_a_segment_that_fails_raises_in_its_requests_turn(tmp_path):
    runner = PipelinedModelRunner([edgetpu.make_interpreter(models.compiled_pair(tmp_path))])
    runner.push({"x": FRAME})
    with pytest.raises(RuntimeError, match="allocate"):
        runner.pop()
