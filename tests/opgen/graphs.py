"""Small multi-operator graphs that catch wrong fusion and wrong buffer reuse."""

import numpy as np

from .case import FIT, RELU, RELU6, VALID, family
from .layers import arithmetic, conv, dense, depthwise, logistic_or_tanh, pool, softmax, transpose_conv
from .ops_nn import pruned


def graph(kinds, variants):
    return family("GRAPH", kinds, variants)


def image(c, channels=None, side=(5, 8)):
    return c.data([c.int(2, 3) if c.has("anybatch") else 1, *c.ints(*side, 2), channels or c.pick(3, 4, 5, 7, 8)])


def requantize(c, x, quant):
    return c.op("QUANTIZE", [x], quant=quant) if x.quant and x.quant != quant else x


def concat(c, parts, axis=3):
    """Joins tensors of differing scales: uint8 rescales in the operator, other kinds need QUANTIZE first."""
    if not parts[0].quant:
        return c.op("CONCATENATION", parts, axis=axis)
    quant = c.quant(parts[0].kind, min(t.real().min() for t in parts), max(t.real().max() for t in parts))
    if parts[0].kind != "qu8":
        parts = [requantize(c, t, quant) for t in parts]
    return c.op("CONCATENATION", parts, quant=quant, axis=axis)


def mean(c, x, axes=(1, 2), keep=True):
    return c.op("MEAN", [x, c.const(axes)], quant=FIT, keepDims=keep)


def reshape(c, x, *shape):
    return c.op("RESHAPE", [x, c.const(shape)])


@graph("f32 qu8 qi8 qi16", "inverted-residual")
@graph("qi8", "inverted-residual-twice inverted-residual-anysize")
@graph("f32", "inverted-residual-f16weights")
def inverted_residual(c):
    x = image(c)
    for _ in range(1 + c.has("twice")):
        wide = depthwise(c, conv(c, x, x.shape[3] * c.int(2, 4), act=RELU6), act=RELU6)
        x = arithmetic(c, "ADD", x, conv(c, wide, x.shape[3]))
    return x


@graph("f32 qi8", "squeeze-excite")
def squeeze_excite(c):
    x = c.op("HARD_SWISH", [conv(c, image(c), c.int(8, 17))], quant=FIT)
    gate = logistic_or_tanh(c, "LOGISTIC", conv(c, conv(c, mean(c, x), 6, act=RELU), x.shape[3]))
    return arithmetic(c, "MUL", x, gate)


@graph("f32 qi8", "swish")
def swish(c):
    x = conv(c, image(c), c.int(5, 9), 3)
    return arithmetic(c, "MUL", x, logistic_or_tanh(c, "LOGISTIC", x))


@graph("f32 qi8", "pad-conv pad-maxpool padvalue-conv")
@graph("qu8", "pad-depthwise pad-averagepool")
@graph("qi8", "pad-conv-samepadding pad-conv-alsooutput padchannels-conv")
def pad_then_window(c):
    x = image(c)
    amounts = c.const([[0, 0], [c.int(0, 1), 1], [c.int(0, 2), 1], [1, 2] if c.has("padchannels") else [0, 0]])
    padded = c.op("PADV2", [x, amounts, c.like(x, [], const=True)]) if c.has("padvalue") else c.op("PAD", [x, amounts])
    if c.has("maxpool", "averagepool"):  # Explicit padding takes part in a pool; implicit padding does not.
        return pool(c, "MAX_POOL_2D" if c.has("maxpool") else "AVERAGE_POOL_2D", padded, 2, 2, VALID)
    if c.has("depthwise"):
        return depthwise(c, padded, 3, 2, VALID, RELU6)
    y = conv(c, padded, c.int(4, 9), 3, 2, int(not c.has("samepadding")))
    return (y, padded) if c.has("alsooutput") else y


@graph("f32 qu8 qi8", "inception-concat")
def inception(c):
    x = image(c)
    branches = [conv(c, x, 3, act=RELU), conv(c, conv(c, x, 4, act=RELU), 5, 3), pool(c, "MAX_POOL_2D", x, 3, 1)]
    return conv(c, concat(c, branches), c.int(3, 7))


@graph("f32 qi8", "conv-relu-twoconsumers conv-relu-alsooutput")
@graph("qu8", "conv-relu-rescaled")
def separate_activation(c):
    x = conv(c, image(c), c.int(4, 9), 3)
    y = c.op("RELU", [x], quant=FIT if c.has("rescaled") else None)
    if c.has("rescaled"):
        return depthwise(c, y)
    return arithmetic(c, "SUB", y, x) if c.has("twoconsumers") else (y, x)


@graph("f32 qi8", "conv-scale-shift")
def unfolded_batch_norm(c):
    x = conv(c, image(c), c.int(4, 9), 3, act=RELU)
    x = arithmetic(c, "MUL", x, c.data(x.shape[3:], -1, 1.5, const=True))
    return arithmetic(c, "ADD", x, c.data(x.shape[3:], -1, 2, const=True), RELU6)


@graph("f32 qi8", "input-is-output same-operand-twice")
@graph("f32", "output-listed-twice unused-input dead-branch constant-output")
def odd_wiring(c):
    x = image(c)
    if c.has("same"):
        doubled = arithmetic(c, "ADD", x, x)
        return arithmetic(c, "MUL", doubled, doubled), c.op("CONCATENATION", [x, x], axis=c.int(1, 3))
    y = arithmetic(c, "MUL", x, c.data(x.shape[3:], const=True))
    if c.has("unused"):
        c.like(x)
    if c.has("dead"):
        conv(c, c.op("NEG", [y]), 4)
    if c.has("constant"):
        return y, c.op("ADD", [c.data([5], const=True), c.data([3, 1], const=True)])
    return (x, y) if c.has("is") else (y, y) if c.has("listed") else y


@graph("f32 qi8", "reshape-alias long-skip")
def buffer_lifetimes(c):
    x = arithmetic(c, "ADD", image(c, 4), c.data([4], const=True))
    if c.has("alias"):  # Working in place on the reshaped view would corrupt x, which is read later.
        flat = reshape(c, x, -1, 4)
        changed = arithmetic(c, "MUL", flat, c.data([4], const=True))
        return arithmetic(c, "SUB", reshape(c, changed, *x.shape), x), flat
    y = x
    for width in c.int(6, 12), 2, c.int(6, 12), 4:
        y = depthwise(c, conv(c, y, width), act=RELU6 if width > 4 else 0)
    return arithmetic(c, "ADD", y, x)


@graph("f32 qi8", "broadcast-into-smaller-operand")
def small_operand_first(c):
    x = image(c)
    centre = mean(c, x)
    return arithmetic(c, "SUB", centre, x), arithmetic(c, "MUL", mean(c, x, [3]), centre)


@graph("qi8 qi16", "float-wrapped")
@graph("qi8", "uint8-wrapped requantize-twice float-island")
def wrappers(c):
    outer = "qu8" if c.has("uint8") else "f32"
    x = c.data([1, *c.ints(5, 8, 2), 3], kind=outer)
    x = c.op("QUANTIZE", [x], out=c.kind, quant=(x.quant[0], x.quant[1] - 128) if x.quant else FIT)
    x = conv(c, x, c.int(4, 9), 3, 2)
    if c.has("requantize"):  # Each step rounds, so they cannot be merged.
        x = requantize(c, requantize(c, x, (x.quant[0] * 2.5, 3)), x.quant)
    if c.has("island"):
        x = c.op("QUANTIZE", [c.op("NEG", [c.op("DEQUANTIZE", [x], out="f32")])], out=c.kind, quant=FIT)
    if outer == "qu8":
        return c.op("QUANTIZE", [x], out="qu8", quant=(x.quant[0], x.quant[1] + 128))
    return c.op("DEQUANTIZE", [x], out="f32")


@graph("f32 qu8 qi8", "classifier")
@graph("qi8", "classifier-anybatch")
def classifier(c):
    x = conv(c, image(c, 3, (10, 13)), 8, 3, 2, act=RELU6)
    x = conv(c, depthwise(c, x, stride=2, act=RELU6), 12, act=RELU6)
    logits = dense(c, reshape(c, pool(c, "AVERAGE_POOL_2D", x, x.shape[1:3], 1, VALID), -1, 12), c.int(5, 10))
    return softmax(c, logits, 0.5), logits


@graph("f32 qi8", "unet feature-pyramid")
def upsampling(c):
    fine = conv(c, c.data([1, 2 * c.int(3, 4), 2 * c.int(3, 4), 3]), 4, 3, act=RELU)
    coarse = conv(c, pool(c, "MAX_POOL_2D", fine, 2, 2), 4, 3)
    if c.has("unet"):
        return conv(c, concat(c, [transpose_conv(c, coarse, 3, 2, 2), fine]), 3, 3)
    return arithmetic(c, "ADD", c.op("RESIZE_NEAREST_NEIGHBOR", [coarse, c.const(fine.shape[1:3])]), fine), coarse


@graph("qu8 qi8", "segmentation-head")
def segmentation_head(c):
    x = conv(c, depthwise(c, image(c), dilation=2, act=RELU), c.int(4, 7))
    x = c.op("RESIZE_BILINEAR", [x, c.const([2 * n + 1 for n in x.shape[1:3]])], alignCorners=True)
    return c.op("ARG_MAX", [x, c.const(3)], out="i64", outputType=4)


@graph("qu8", "box-heads")
def box_heads(c):
    first = conv(c, image(c), 8, 3, 2, act=RELU6)
    maps = first, conv(c, first, 6, 3, 2, act=RELU6)
    boxes, scores = (concat(c, [reshape(c, conv(c, x, 2 * width), 1, -1, width) for x in maps], 1) for width in (4, 3))
    return boxes, logistic_or_tanh(c, "LOGISTIC", scores)


@graph("f32 qi8", "channel-shuffle")
def channel_shuffle(c):
    x = image(c, 2 * c.int(2, 5))
    kept, worked = c.op("SPLIT", [c.const(3), x], out=x.kind, count=2, numSplits=2)
    joined = concat(c, [kept, depthwise(c, worked)])
    swapped = c.op("TRANSPOSE", [reshape(c, joined, *x.shape[:3], 2, -1), c.const([0, 1, 2, 4, 3])])
    return reshape(c, swapped, *x.shape)


@graph("f32", "transposes-cancel transposes-compose")
def transposes(c):
    x = c.op("RELU", [c.op("TRANSPOSE", [image(c), c.const([0, 3, 1, 2])])])
    return c.op("TRANSPOSE", [x, c.const([0, 2, 3, 1] if c.has("cancel") else [0, 3, 1, 2])]), x


@graph("f32 qi8", "atrous-by-batch")
def atrous(c):
    x, block = c.data([1, 2 * c.int(3, 4), 2 * c.int(3, 4), c.int(3, 5)]), c.const([2, 2])
    x = depthwise(c, c.op("SPACE_TO_BATCH_ND", [x, block, c.const([[2, 2], [2, 2]])]), padding=VALID)
    return c.op("BATCH_TO_SPACE_ND", [x, block, c.const([[0, 0], [0, 0]])])


@graph("f32 qi8", "attention layer-norm")
def transformer_parts(c):
    x = c.data([1, c.int(4, 7), c.int(8, 12)])
    if c.has("attention"):
        query, key, value = (dense(c, x, 6, keepNumDims=True) for _ in range(3))
        weights = softmax(c, c.op("BATCH_MATMUL", [query, key], quant=FIT, adjY=True), 0.1)
        return c.op("BATCH_MATMUL", [weights, value], quant=FIT)
    centre = mean(c, x, [2])
    variance = mean(c, c.op("SQUARED_DIFFERENCE", [x, centre], quant=FIT), [2])
    return arithmetic(c, "MUL", arithmetic(c, "SUB", x, centre), c.op("RSQRT", [variance], quant=FIT))


@graph("f32 qi8", "shared-weights")
def shared_weights(c):
    x = image(c)
    y = conv(c, x, x.shape[3], 3)
    first = c.graph.nodes[-1]
    return c.op(
        "CONV_2D", [requantize(c, y, x.quant), *first.inputs[1:]], quant=FIT, **{**first.options, "strideH": 2}
    ), y


@graph("f32", "computed-shape-anybatch")
def computed_shape(c):
    x = conv(c, image(c), 4, 3, 2)
    shape = c.op("SHAPE", [x], out="i32", outType=2)
    shape.free_dims = ()
    batch = c.op("STRIDED_SLICE", [shape, c.const([0]), c.const([1]), c.const([1])], shrinkAxisMask=1)
    flat = c.op("RESHAPE", [x, c.op("PACK", [batch, c.const(np.prod(x.shape[1:]))], valuesCount=2)])
    return dense(c, flat, c.int(3, 9))


@graph("f32", "sparse-conv")
def sparse_conv(c):
    x = image(c, 8)
    w = c.op("DENSIFY", [pruned(c, "f32", [c.int(5, 9), 1, 1, 8], [1, 1, 1, 1])])
    return c.op("CONV_2D", [x, w, c.data(w.shape[:1], const=True)], strideH=1, strideW=1)


@graph("hybrid", "perceptron")
def perceptron(c):
    x = dense(c, c.data([2, c.int(16, 33)]), c.int(9, 17), RELU, asymmetricQuantizeInputs=True)
    return dense(c, x, c.int(5, 9), asymmetricQuantizeInputs=True)


@graph("f32", "log-mel")
def log_mel(c):
    frames = arithmetic(c, "MUL", c.data([c.int(2, 4), 1, 50], -1, 1), c.const(np.hanning(50), "f32"))
    spectrum = c.op("COMPLEX_ABS", [c.op("RFFT2D", [frames, c.const([1, 64])], out="c64")], out="f32")
    bands = c.op("FULLY_CONNECTED", [spectrum, c.data([c.int(6, 10), 33], 0, 0.2, const=True), None])
    return c.op("LOG", [arithmetic(c, "ADD", bands, c.const(0.001, "f32"))])
