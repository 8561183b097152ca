"""Small models for the tests."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from litert_support.model import Graph, Node, Tensor, serialize, table

UNIT = (1 / 256, 0)
SIDE = 32


def given(kind, shape, quant=None, **options):
    return Tensor(kind, np.zeros(shape), quant, role="input", **options)


def computed(kind, shape, quant=None, **options):
    return Tensor(kind, np.zeros(shape), quant, **options)


def constant(kind, values, dtype):
    return Tensor(kind, np.array(values, dtype), role="constant")


def one_node(name, inputs, outputs, **options):
    graph_inputs = [tensor for tensor in inputs if tensor.role == "input"]
    return Graph(graph_inputs, [Node(name, inputs, outputs, options)], outputs)


def edited(content, edit):
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def arithmetic(operator, number):
    x = given("f32", (1, 2), free_dims=(0,))
    return one_node(operator, [x, constant("f32", [number], np.float32)], [computed("f32", (1, 2), free_dims=(0,))])


def plus_one():
    """Tensors 0 to 2 are the input, the constant and the output."""
    return serialize([arithmetic("ADD", 1)])


def two_signatures():
    def sign(model):
        model.signatureDefs = [
            table(
                "SignatureDef",
                signatureKey=key,
                subgraphIndex=index,
                inputs=[table("TensorMap", name="x", tensorIndex=0)],
                outputs=[table("TensorMap", name="y", tensorIndex=2)],
            )
            for index, key in enumerate(["add", "triple"])
        ]

    return edited(serialize([arithmetic("ADD", 1), arithmetic("MUL", 3)]), sign)


def pick_words():
    """Gives the last and the first of three strings."""
    order = constant("i32", [2, 0], np.int32)
    return serialize([one_node("GATHER", [given("str", (3,)), order], [computed("str", (2,))])])


def slow_product():
    a, b = given("f32", (600, 600)), given("f32", (600, 600))
    return serialize([one_node("BATCH_MATMUL", [a, b], [computed("f32", (600, 600))])])


def unknown_operator():
    return serialize([one_node("Mystery", [given("f32", (1,))], [computed("f32", (1,))])])


def named(content, source, target):
    def rename(model):
        graph = model.subgraphs[0]
        graph.tensors[graph.inputs[0]].name = source
        graph.tensors[graph.outputs[0]].name = target

    return edited(content, rename)


def compiled_pair(folder, name="model", source="x", target="y"):
    """A model for the stand-in on [1, 2, 2, 3] bytes, beside a twin that reverses its rows."""
    x, y = given("qu8", (1, 2, 2, 3), UNIT), computed("qu8", (1, 2, 2, 3), UNIT)
    twin = one_node("REVERSE_V2", [x, constant("i32", [1], np.int32)], [y])
    (folder / f"{name}.tflite").write_bytes(named(serialize([twin]), source, target))
    path = folder / f"{name}_edgetpu.tflite"
    path.write_bytes(named(serialize([one_node("edgetpu-custom-op", [x], [y], **{"4": ""})]), source, target))
    return path


def detector(box, side=SIDE, compiled=False):
    """An SSD that sees one `box` of ymin, xmin, ymax and xmax. A green picture is class 0, and a blue one class 1."""
    image = given("qu8", (1, side, side, 3), UNIT)
    scores = computed("qu8", (1, 1, 3), UNIT)
    if compiled:
        nodes = [Node("edgetpu-custom-op", [image], [scores], {"4": ""})]
    else:
        colour = computed("qu8", (1, 3), UNIT)
        nodes = [
            Node("MEAN", [image, constant("i32", [1, 2], np.int32)], [colour], {}),
            Node("RESHAPE", [colour, constant("i32", [1, 1, 3], np.int32)], [scores], {}),
        ]
    real_scores = computed("f32", (1, 1, 3))
    top, left, bottom, right = box
    anchors = constant("f32", [[(top + bottom) / 2, (left + right) / 2, bottom - top, right - left]], np.float32)
    offsets = constant("f32", np.zeros((1, 1, 4)), np.float32)
    outputs = [computed("f32", shape) for shape in [(1, 5, 4), (1, 5), (1, 5), (1,)]]
    options = {
        "max_detections": 5,
        "max_classes_per_detection": 1,
        "num_classes": 2,
        "nms_score_threshold": 0.001,
        "nms_iou_threshold": 0.6,
        **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0),
    }
    nodes += [
        Node("DEQUANTIZE", [scores], [real_scores], {}),
        Node("TFLite_Detection_PostProcess", [offsets, real_scores, anchors], outputs, options),
    ]
    return serialize([Graph([image], nodes, outputs)])


def picture(red, green, blue, side=SIDE):
    return np.full((1, side, side, 3), (red, green, blue), np.uint8)
