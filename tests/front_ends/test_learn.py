"""`runecoral.pycoral.learn`, and what LiteRT makes of retrained files."""

import subprocess
import sys
import zipfile

import models
import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from models import SIDE, computed, constant, given
from runecoral.pycoral.adapters import classify, common
from runecoral.pycoral.learn.backprop.softmax_regression import SoftmaxRegression
from runecoral.pycoral.learn.imprinting.engine import ImprintingEngine
from runecoral.pycoral.utils.edgetpu import make_interpreter

from litert_support.model import Graph, Node, Tensor, serialize

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
COSINE = (1 / 128, 128)


def mean_colour(kind="qu8", quant=models.UNIT):
    image, colour = given(kind, (1, SIDE, SIDE, 3), quant), computed(kind, (1, 1, 1, 3), quant)
    return Graph(
        [image], [Node("MEAN", [image, constant("i32", [1, 2], np.int32)], [colour], {"keepDims": True})], [colour]
    )


def imprintable():
    """Its own classes are cyan and magenta."""
    graph = mean_colour()
    unit, cosines = computed("qu8", (1, 1, 1, 3), COSINE), computed("qu8", (1, 1, 1, 2), COSINE)
    scaled, logits = (computed("qu8", shape, (1 / 4, 128)) for shape in [(1, 1, 1, 2), (1, 2)])
    scores = computed("qu8", (1, 2), models.UNIT)
    kernel = np.array([[128, 218, 218], [218, 128, 218]], np.uint8).reshape(2, 1, 1, 3)
    weights = Tensor("qu8", kernel, COSINE, role="constant")
    bias = Tensor("qi32", np.zeros(2, np.int32), (1 / 128**2, 0), role="constant")
    gain = Tensor("qu8", np.array([32], np.uint8), (1.0, 0), role="constant")
    graph.nodes += [
        Node("L2_NORMALIZATION", graph.outputs, [unit], {}),
        Node("CONV_2D", [unit, weights, bias], [cosines], {"strideW": 1, "strideH": 1}),
        Node("MUL", [cosines, gain], [scaled], {}),
        Node("RESHAPE", [scaled, constant("i32", [1, 2], np.int32)], [logits], {}),
        Node("SOFTMAX", [logits], [scores], {"beta": 1.0}),
    ]
    graph.outputs = [scores]
    return graph


def save(folder, content):
    path = folder / "model.tflite"
    path.write_bytes(content if isinstance(content, bytes) else serialize([content]))
    return path


def both_runtimes(content):
    reference = litert.OpResolverType.BUILTIN_REF
    return make_interpreter(content), litert.Interpreter(model_content=content, experimental_op_resolver_type=reference)


def scores_of(content, colour):
    """The model's output, on which LiteRT's reference kernels must agree."""
    ours, theirs = both_runtimes(content)
    for interpreter in [ours, theirs]:
        interpreter.allocate_tensors()
        common.set_input(interpreter, models.picture(*colour)[0])
        interpreter.invoke()
    np.testing.assert_array_equal(classify.get_scores(ours), classify.get_scores(theirs))
    return classify.get_scores(ours)


def test_imprinting_replaces_the_classes_and_resumes(tmp_path):
    engine = ImprintingEngine(save(tmp_path, imprintable()))
    assert (engine.num_classes, engine.embedding_dim) == (0, 3)
    with pytest.raises(RuntimeError, match="Model is not trained."):
        engine.serialize_model()
    extractor = engine.serialize_extractor_model()
    engine.train(scores_of(extractor, COLOURS[0]), 0)

    engine = ImprintingEngine(save(tmp_path, engine.serialize_model()), keep_classes=True)
    for class_id, colour in enumerate(COLOURS):
        engine.train(scores_of(extractor, colour), class_id)
    for class_id, colour in enumerate(COLOURS):
        assert scores_of(engine.serialize_model(), colour)[class_id] > 0.99


def test_kept_classes_still_answer_and_are_frozen(tmp_path):
    engine = ImprintingEngine(save(tmp_path, imprintable()), keep_classes=True)
    red = scores_of(engine.serialize_extractor_model(), COLOURS[0])
    for class_id in [-1, 1, 3]:
        with pytest.raises(RuntimeError):
            engine.train(red, class_id)
    engine.train(red, 2)
    colours = [(0, 200, 200), (200, 0, 200), COLOURS[0]]
    assert [scores_of(engine.serialize_model(), colour).argmax() for colour in colours] == [0, 1, 2]


def test_imprinting_names_what_is_wrong_with_a_model(tmp_path):
    with pytest.raises(ValueError, match="Failed to open file: absent.tflite"):
        ImprintingEngine("absent.tflite")
    with pytest.raises(ValueError, match="must have an L2Norm layer"):
        ImprintingEngine(save(tmp_path, mean_colour()))


def colour_data():
    labels = np.arange(300) % 3
    rows = np.array(COLOURS)[labels] / 256 + np.random.default_rng(0).normal(0, 0.1, (300, 3))
    return {"data_train": rows[:240], "labels_train": labels[:240], "data_val": rows[240:], "labels_val": labels[240:]}


def test_a_regression_learns_and_is_appended(tmp_path, capsys):
    data, path = colour_data(), save(tmp_path, mean_colour())
    files = []
    for reg in [0.0, 5.0]:
        layer = SoftmaxRegression(3, np.int64(3), reg=reg, seed=1)
        layer.train_with_sgd(data, 100, 1.0, batch_size=20, print_every=50)
        assert layer.get_accuracy(data["data_val"], data["labels_val"]) > 0.99
        files.append(layer.serialize_model(path))
    assert files[0] == files[1]
    assert capsys.readouterr().err.count("validation accuracy") == 4
    assert [scores_of(files[0], colour).argmax() for colour in COLOURS] == [0, 1, 2]


def test_a_regression_refuses_what_does_not_fit(tmp_path):
    layer = SoftmaxRegression(4, 2)
    with pytest.raises(ValueError, match="rows of 4"):
        layer.get_accuracy(np.zeros((2, 3)), [0, 1])
    with pytest.raises(ValueError, match="from 0 to 1"):
        layer.get_accuracy(np.zeros((2, 4)), [0, -1])
    with pytest.raises(RuntimeError, match="takes 4 numbers"):
        layer.serialize_model(save(tmp_path, mean_colour()))


@pytest.mark.parametrize("kind, quant", [("qu8", models.UNIT), ("qi8", (1 / 256, -128)), ("f32", None)])
def test_litert_agrees_on_what_the_command_writes(tmp_path, kind, quant):
    for name, colour in zip(["a", "b", "c"], COLOURS, strict=True):
        (tmp_path / "photos" / name).mkdir(parents=True)
        header = np.array([58, 0, 54, 40, 1, 1, 24 << 16 | 1, 0, 4, 0, 0, 0, 0], "<u4").tobytes()
        (tmp_path / "photos" / name / "pixel.bmp").write_bytes(b"BM" + header + bytes([*colour[::-1], 0]))
    output = tmp_path / "new.tflite"
    arguments = [save(tmp_path, mean_colour(kind, quant)), tmp_path / "photos", "--output", output]
    subprocess.run([sys.executable, "-m", "runecoral", "retrain", *arguments], check=True)
    assert zipfile.ZipFile(output).read("labels.txt") == b"a\nb\nc\n"

    results = []
    for interpreter in both_runtimes(output.read_bytes()):
        interpreter.allocate_tensors()
        common.set_input(interpreter, np.full((SIDE, SIDE, 3), (0, 0, 100 if quant else 0.5)))
        interpreter.invoke()
        results.append(classify.get_scores(interpreter))
    np.testing.assert_allclose(*results, rtol=1e-5)
    assert results[0].argmax() == 2
