"""Convolutions, matrix products, pools, resizes, normalizations and quantization."""

import math

import numpy as np

from litert_support import oracle
from litert_support.model import limits

from . import layers
from .case import AWKWARD, FIT, NONE, RELU, RELU6, SAME, VALID, family, quantize, require

CHANNELS = " ".join(f"channels{n}" for n in AWKWARD)


def geometry(c, kernels=(1, 2, 3, 3, 3), dilates=True):
    """Kernel, stride, dilation, padding and a spatial size that leaves a few outputs each way."""

    def two(stem, *options):
        pinned = c.number(stem)
        return [pinned or c.pick(*options) for _ in range(2)]

    kernel, stride = two("kernel", *kernels), two("stride", 1, 1, 2, 2, 3)
    dilation = two("dilation", 1, 1, 1, 2) if dilates and not c.has("plain") else [1, 1]
    padding = SAME if c.flag("same", "valid") or c.has("anysize", "overhang") else VALID
    if c.has("row"):
        kernel = [1, c.int(3, 7)]
    size = [
        ((k - 1) * d + 1 if padding == VALID else 1) + c.int(2, 3 if s > 1 else 6) * s + c.int(0, s - 1)
        for k, s, d in zip(kernel, stride, dilation, strict=True)
    ]
    if c.has("even", "odd"):
        size = [n + (n + c.has("odd")) % 2 for n in size]
    if c.has("overhang"):
        size = c.ints(2, 3, 2)
    if c.has("row"):
        size = [1, size[1] * 2]
    return kernel, stride, dilation, padding, size


def batch(c):
    return c.int(2, 3) if c.has("anybatch", "batched") else c.pick(1, 1, 1, 1, 2)


WINDOWS = """kernel1-stride1-plain kernel1-stride2-plain kernel3-stride1-same-plain-relu6
    kernel3-stride1-valid-plain-relu kernel3-stride2-same-plain-even kernel3-stride2-same-plain-odd
    kernel3-stride2-valid-plain kernel5-stride2-same-plain kernel3-stride1-dilation2-same kernel3-dilation3-valid
    kernel5-overhang row relu1 batched anybatch anysize fedweights"""
REQUANTIZATION = "ties-linear ties-kernel1-channels3"


@family("CONV_2D", "f32 qu8 qi8", f"mixed {WINDOWS} {CHANNELS} groups2 groups3-stride2 deep")
@family("CONV_2D", "qu8 qi8 qi16", REQUANTIZATION)
@family("CONV_2D", "f32", "f16weights")
@family("CONV_2D", "qi8", "pertensor pertensor-relu6 int4 int4-channels7 int4-pertensor")
@family(
    "CONV_2D", "qi16", "mixed kernel3-stride2-same relu6 dilation2 groups2 pertensor bias32 bias32-relu int4 channels17"
)
@family(
    "CONV_2D",
    "hybrid",
    "perchannel perchannel-batched-same perchannel-relu6 perchannel-dilation2 perchannel-groups2 "
    "pertensor pertensor-batched-same pertensor-relu int4",
)
def conv_2d(c):
    kernel, stride, dilation, padding, size = geometry(c, (1, 2) if c.number("channels", 0) > 32 else (1, 2, 3, 3, 3))
    groups = c.number("groups", 1)
    depth, filters = c.channels(5 if max(kernel + dilation) > 2 else 8) * groups, c.pick(2, 3, 4, 5, 8, 9) * groups
    if c.number("channels"):
        filters = c.pick(*AWKWARD[:3]) if depth > 7 else c.pick(*AWKWARD[3:])
        size = [min(n, (k - 1) * d + 1 + 2 * s) for n, k, d, s in zip(size, kernel, dilation, stride, strict=True)]
    if c.has("deep"):
        kernel, stride, dilation, size, depth, filters = [1, 1], [1, 1], [1, 1], [2, 3], c.int(257, 300), c.int(5, 9)
    x = c.data([1 if c.number("channels") else batch(c), *size, depth])
    return layers.conv(c, x, filters, kernel, stride, padding, c.activation(), dilation, groups)


@family(
    "DEPTHWISE_CONV_2D",
    "f32 qu8 qi8",
    f"mixed {WINDOWS} {CHANNELS} multiplier2 multiplier3 multiplier8-channels1 nobias",
)
@family("DEPTHWISE_CONV_2D", "qu8 qi8 qi16", "ties-linear")
@family("DEPTHWISE_CONV_2D", "qi8", "pertensor pertensor-multiplier2 int4 int4-channels7")
@family("DEPTHWISE_CONV_2D", "qi16", "mixed kernel3-stride2-same relu6 dilation2 multiplier2 pertensor channels17")
@family("DEPTHWISE_CONV_2D", "hybrid", "perchannel perchannel-batched-same perchannel-relu6 perchannel-multiplier2")
def depthwise_conv_2d(c):
    kernel, stride, dilation, padding, size = geometry(c, (2, 3, 3, 3))
    multiplier = c.number("multiplier", 1)
    depth = c.channels(7 if multiplier > 1 or math.prod(size) > 60 else 17)
    if depth > 32:
        size = [min(n, (k - 1) * d + 1 + s) for n, k, d, s in zip(size, kernel, dilation, stride, strict=True)]
    x = c.data([1 if depth > 16 and not c.has("batched", "anybatch") else batch(c), *size, depth])
    return layers.depthwise(c, x, kernel, stride, padding, c.activation(), dilation, multiplier)


@family(
    "TRANSPOSE_CONV",
    "f32 qu8 qi8",
    """mixed kernel2-stride2-valid kernel3-stride2-same kernel3-stride2-valid
    kernel4-stride2-same kernel3-stride1-same kernel2-stride3 stride2-same-uneven stride2-valid-uneven nobias relu relu6
    runtime batched channels1 channels17""",
)
@family("TRANSPOSE_CONV", "qu8 qi8", "ties-linear")
@family("TRANSPOSE_CONV", "qi8", "pertensor")
@family("TRANSPOSE_CONV", "qi16", "mixed kernel3-stride2-same nobias bias32 relu")
@family("TRANSPOSE_CONV", "hybrid", "perchannel perchannel-batched")
def transpose_conv(c):
    kernel, stride, _, padding, _ = geometry(c, (2, 3, 3, 4), dilates=False)
    x = c.data([batch(c), *c.ints(2, 5, 2), c.channels(8)])
    act = c.activation((NONE, NONE, NONE, RELU))
    return layers.transpose_conv(c, x, c.pick(1, 3, 4, 7), kernel, stride, padding, act, trim=int(c.has("uneven")))


@family("CONV_2D", "f32 qu8 qi8", "large-pointwise large-dense large-stem")
@family("DEPTHWISE_CONV_2D", "f32 qu8 qi8", "large-stride1 large-stride2")
@family("TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL AVERAGE_POOL_2D MAX_POOL_2D ADD MUL", "f32 qi8", "large")
def large(c):
    """Sizes that cross the tile, panel and thread boundaries of a fast implementation."""
    act = c.activation()
    if c.operator == "FULLY_CONNECTED":
        return layers.dense(c, c.data([c.int(17, 35), c.int(260, 330)]), c.int(65, 100), act)
    if c.operator == "BATCH_MATMUL":
        depth = c.int(65, 140)
        return c.main([c.data([2, c.int(33, 50), depth]), c.data([2, depth, c.int(33, 50)])], quant=FIT)
    if c.has("stem"):
        return layers.conv(c, c.data([1, *c.ints(40, 48, 2), 3]), c.pick(16, 24, 32), 3, 2, act=act)
    x = c.data([1, *c.ints(11, 17, 2), c.int(33, 72)])
    if c.operator == "CONV_2D":
        return layers.conv(c, x, c.int(33, 50), 1 if c.has("pointwise") else 3, act=act)
    if c.operator == "DEPTHWISE_CONV_2D":
        return layers.depthwise(c, x, c.pick(3, 3, 5), c.number("stride"), act=act)
    if c.operator == "TRANSPOSE_CONV":
        return layers.transpose_conv(c, x, c.int(17, 24), c.int(2, 4), 2)
    if c.operator in ("ADD", "MUL"):
        return layers.arithmetic(c, c.operator, x, c.data(x.shape), act)
    return layers.pool(c, c.operator, x, 3, c.int(1, 2))


@family("CONV_3D CONV_3D_TRANSPOSE", "f32", "same valid same-stride2 valid-stride2-relu6 dilation2 nobias")
def conv_3d(c):
    kernel, depth, filters = c.ints(1, 3, 3), c.int(1, 4), c.int(2, 4)
    stride = [c.number("stride", c.int(1, 2)) for _ in range(3)]
    dilation = [c.pick(1, 2), 2, c.pick(1, 2)] if c.has("dilation2") else [1, 1, 1]
    kernel[1] = max(kernel[1], 2)
    padding = SAME if c.flag("same", "valid") else VALID
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    options = dict(
        zip(
            "strideD strideH strideW dilationDFactor dilationHFactor dilationWFactor".split(),
            stride + dilation,
            strict=True,
        )
    )
    if c.operator == "CONV_3D":
        x = c.data([batch(c), *[r + c.int(1, 3) for r in reach], depth])
        inputs = [x, layers.weights(c, x, [*kernel, depth, filters], 4, math.prod(kernel) * depth)]
    else:
        x = c.data([batch(c), *c.ints(2, 3, 3), depth])
        size = [
            n * s if padding == SAME else (n - 1) * s + r for n, s, r in zip(x.shape[1:4], stride, reach, strict=True)
        ]
        inputs = [
            c.operand([x.shape[0], *size, filters]),
            layers.weights(c, x, [*kernel, filters, depth], 3, 4 * depth),
            x,
        ]
    inputs += [] if c.has("nobias") else [c.data([filters], -1, 1, const=True)]
    return c.main(inputs, out="f32", padding=padding, fusedActivationFunction=c.activation((NONE, RELU)), **options)


@family(
    "FULLY_CONNECTED",
    "f32 qu8 qi8",
    f"""mixed single batched relu relu6 relu1 nobias nobias-twoinputs keepdims-rank3
    keepdims-rank4 rank3 flatten rank1 anybatch fedweights deep wide {CHANNELS}""",
)
@family("FULLY_CONNECTED", "qu8 qi8 qi16", "ties-linear ties-channels3")
@family("FULLY_CONNECTED", "f32", "f16weights empty")
@family("FULLY_CONNECTED", "qu8", "out16")
@family(
    "FULLY_CONNECTED",
    "qi8",
    """perchannel perchannel-relu6 perchannel-nobias perchannel-channels33 perchannel-ties
    perchannel-keepdims-rank3 int4 int4-channels7 int4-perchannel int2-perchannel""",
)
@family(
    "FULLY_CONNECTED",
    "qi16",
    """mixed relu6 nobias keepdims-rank3 deep bias32 bias32-ties perchannel
    perchannel-ties perchannel-bias32-ties int4 int4-perchannel""",
)
@family(
    "FULLY_CONNECTED",
    "hybrid",
    """symmetric symmetric-relu symmetric-nobias symmetric-channels67 symmetric-zerorow
    asymmetric asymmetric-relu6 asymmetric-keepdims-rank3 asymmetric-channels33 asymmetric-zerorow perchannel-symmetric
    perchannel-asymmetric int4-channels16-symmetric int4-channels16-perchannel-asymmetric""",
)
def fully_connected(c):
    depth, units, rows = c.number("channels", c.int(8, 48)), c.int(5, 24), [c.int(3, 9)]
    if c.number("channels"):
        units = c.pick(*AWKWARD[1:4]) if depth > 17 else c.pick(*AWKWARD[3:])
    if c.has("deep"):
        depth, units, rows = c.int(500, 600), c.int(4, 7), [3]
    if c.has("wide", "single"):
        depth, units, rows = c.int(6, 12), c.int(100, 140), [1 if c.has("single") else 3]
    if c.number("rank"):
        rows = c.ints(2, 3, c.number("rank") - 1)
    shape = [0 if c.has("empty") else n for n in rows] + [depth]
    if c.has("flatten"):
        shape = [rows[0], *c.ints(2, 3, 2), c.int(2, 7)]
        depth = math.prod(shape[1:])
    x = c.data(shape)
    if c.has("zerorow"):
        x.value[0], x.value[1] = 0, np.abs(x.value[1])
    act, out = (NONE, "qi16") if c.has("out16") else (c.activation(), None)
    return layers.dense(
        c, x, units, act, depth, out, keepNumDims=c.has("keepdims"), asymmetricQuantizeInputs=c.has("asymmetric")
    )


def pruned(c, kind, shape, block, compressed=None):
    """A sparse constant with about 60% of its blocks zero."""
    keep = c.rng.random([n // b for n, b in zip(shape, block, strict=True)]) < 0.4
    require(keep.any(), "nothing left after pruning")
    real = c.rng.normal(0, 0.3, shape) * np.kron(keep, np.ones(block))
    tensor = layers.symmetric(c, real) if kind == "qi8" else c.const(real, kind)
    tensor.sparse = block, compressed or [False] * (len(shape) - 1) + [True]
    return tensor


@family("FULLY_CONNECTED", "f32", "sparse-block1 sparse-block4")
@family("FULLY_CONNECTED", "qi8 hybrid", "sparse-block16")
def sparse_fully_connected(c):
    x = c.data([c.int(2, 5), 16 * c.int(2, 4)])
    w = pruned(c, "f32" if c.kind == "f32" else "qi8", [4 * c.int(2, 5), x.shape[1]], [1, c.number("block")])
    return c.main([x, w, layers.bias(c, x, w, w.shape[0])[0]], quant=FIT, fusedActivationFunction=c.activation())


@family("DENSIFY", "f32 f16 qi8", "rows block4 rank4")
@family("DENSIFY", "f32", "square-blocks both-compressed large")
def densify(c):
    block = [2, 2] if c.has("square") else [1] * (c.number("rank", 2) - 1) + [c.number("block", 1)]
    shape = [b * (c.int(28, 34) if c.has("large") else c.int(2, 4) if c.has("rank4") else c.int(4, 8)) for b in block]
    sparse = pruned(c, c.kind, shape, block, [True, True] if c.has("both") else None)
    whole = c.main([sparse], shapes=[shape])
    whole.value = sparse.value
    if c.kind == "f16":
        whole = c.op("DEQUANTIZE", [whole], out="f32")
    return c.op("CONCATENATION", [whole, c.like(whole, [1, *shape[1:]])], axis=0)


@family(
    "BATCH_MATMUL",
    "f32 qi8",
    """mixed plain adjx adjy adjx-adjy rank2 rank4 rank5-broadcast rank4-broadcast lowrank-rhs
    lowrank-lhs constant-rhs constant-rhs-adjy vector channels1 channels33 channels67 anybatch""",
)
@family("BATCH_MATMUL", "qi8", "ties out32")
@family("BATCH_MATMUL", "qi16", "mixed adjx adjy rank4-broadcast constant-rhs")
@family("BATCH_MATMUL", "hybrid", "symmetric symmetric-adjy asymmetric asymmetric-adjx asymmetric-lowrank-rhs")
def batch_matmul(c):
    rows, depth, columns = 1 if c.has("vector") else c.int(2, 9), c.number("channels", c.int(3, 17)), c.int(3, 11)
    left = c.ints(2, 3 if c.number("rank", 3) == 3 and depth < 33 else 2, c.number("rank", 3) - 2)
    right = list(left)
    if c.has("broadcast"):
        first, second = c.order(len(left))[:2]
        left[first] = right[second] = 1
    if c.has("lowrank"):
        (right if c.has("rhs") else left).clear()
    adj_x, adj_y = (c.has(word) or c.has("mixed") and c.chance() for word in ("adjx", "adjy"))
    a = c.data(left + ([depth, rows] if adj_x else [rows, depth]))
    shape = right + ([columns, depth] if adj_y else [depth, columns])
    if c.kind == "hybrid" or c.has("constant", "ties") and c.kind == "qi8":
        b = layers.symmetric(c, c.rng.normal(0, 0.3, shape), largest=7 if c.has("ties") else None)
    else:
        b = c.data(shape, const=c.has("constant"))
    output = {"quant": FIT}
    if c.has("out32"):  # This kernel returns plain sums of products and ignores zero points.
        a.quant, b.quant = (a.quant[0], 0), (b.quant[0], 0)
        output = {"out": "qi32", "quant": (float(np.float32(a.quant[0] * b.quant[0])), 0)}
    return c.main([a, b], adjX=adj_x, adjY=adj_y, asymmetricQuantizeInputs=c.has("asymmetric"), **output)


@family(
    "AVERAGE_POOL_2D MAX_POOL_2D",
    "f32 qu8 qi8",
    """mixed kernel2-stride2-valid kernel2-stride2-same-odd
    kernel3-stride2-same-even kernel3-stride1-same kernel5-overhang global relu6 relu1 channels1 channels17 channels67
    anysize""",
)
@family("AVERAGE_POOL_2D MAX_POOL_2D", "qi16", "mixed kernel3-stride2-same global relu6")
@family("L2_POOL_2D", "f32", "mixed kernel3-stride2-same kernel2-valid global relu6")
def pool(c):
    kernel, stride, _, padding, size = geometry(c, (2, 3, 3, 4), dilates=False)
    if c.has("global"):
        size, padding = c.ints(5, 8, 2), VALID
        kernel = size
    if c.number("channels", 0) > 32:
        size = [k + s for k, s in zip(kernel, stride, strict=True)]
    act = c.activation((NONE,) * 5 + (RELU,))
    low, high = (-c.uniform(8, 14), c.uniform(8, 12)) if act == RELU6 else (-c.uniform(3, 5), c.uniform(2, 4))
    if c.has("relu1") and c.operator == "MAX_POOL_2D":
        low, high = -c.uniform(7, 10), c.uniform(1.2, 1.6)
    x = c.data([batch(c), *size, c.int(9, 17) if c.has("global") else c.channels(8)], low, high)
    return layers.pool(c, c.operator, x, kernel, stride, padding, act)


@family(
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "f32 qu8 qi8",
    """up up-aligncorners up-halfpixel down down-aligncorners
    down-halfpixel times2 times2-halfpixel times4-halfpixel fromone toone-aligncorners runtime channels17""",
)
@family("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "qi16", "up up-aligncorners up-halfpixel down-halfpixel")
@family("RESIZE_BILINEAR", "qu8 qi8", "times8-halfpixel-channels1 identity")
@family("RESIZE_NEAREST_NEIGHBOR", "f32", "up-aligncorners-halfpixel", also="f16 i32")
def resize(c):
    before = c.ints(2, 5, 2)
    after = [n + c.int(1, 7) for n in before]
    if c.has("down"):
        before, after = [n + 3 for n in after], before
    if c.number("times"):
        before = c.ints(2, 4, 2)
        after = [n * c.number("times") for n in before]
    if c.has("identity"):
        before = after
    if c.has("fromone"):
        before = [1, c.pick(1, 3)]
    if c.has("toone"):
        after = [1, c.pick(1, 3)]
    x = c.data([batch(c), *before, c.channels(5)])
    half_pixel = c.has("halfpixel") or c.has("runtime", "channels17") and c.chance()
    return c.main([x, c.operand(after)], alignCorners=c.has("aligncorners"), halfPixelCenters=half_pixel)


@family(
    "SOFTMAX",
    "f32 qu8 qi8",
    """mixed rank1 rank2 rank4 beta channels2 channels7 channels33 channels67 classes1001
    steep anybatch""",
)
@family("SOFTMAX", "qi16", "mixed rank4 beta channels33")
@family("SOFTMAX", "qi8 qu8", "out16")
@family("SOFTMAX", "f32", "rank5 huge masked", also="f16")
def softmax(c):
    shape = [1, 1001] if c.has("classes1001") else c.shape(least=2, size=400)
    reach = c.uniform(12, 30) if c.has("steep") else c.uniform(1, 2.5) if shape[-1] > 8 else c.uniform(2, 4)
    if c.has("steep"):
        shape = [c.int(30, 50), c.int(3, 4)]
    if c.has("classes1001"):
        reach = c.uniform(9, 12)
    x = c.data(shape, -reach * c.uniform(0.6, 1), reach)
    if c.has("steep") and x.quant:  # Keep rivals near the row maximum, and one entry far below it.
        x.value[:] = np.clip(x.value[:, :1] + c.rng.integers(-12, 12, shape), *limits(x.kind))
        x.value[::3, -1] = limits(x.kind)[0]
    if c.has("classes1001"):  # A classifier's output is rightly near zero almost everywhere.
        low = c.rng.random(shape) < 0.97
        x.value[low] = quantize(x.real()[low] / 3, x.kind, *x.quant) if x.quant else x.value[low] / 3
        c.may_be_constant = True
    if c.has("huge"):
        x.value += np.float32(c.pick(-1, 1) * c.uniform(150, 300))
    if c.has("masked"):
        x.value[..., 1:][c.rng.random(x.value[..., 1:].shape) < 0.4] = -1e9
    if c.has("out16"):
        return c.main([x], out="qi16", quant=(1 / 65536, -32768), beta=1.0)
    return layers.softmax(c, x, c.pick(c.uniform(0.3, 0.8), c.uniform(1.2, 1.8)) if c.has("beta") else 1.0)


@family("LOG_SOFTMAX", "f32 qu8 qi8", "rank2 rank4 channels33")
def log_softmax(c):
    return c.main([c.data(c.shape(least=2))], quant={"qu8": (1 / 16, 255), "qi8": (1 / 16, 127)}.get(c.kind))


@family("L2_NORMALIZATION", "f32 qu8 qi8", "rank2 rank4 channels3 channels67 zerorow")
def l2_normalization(c):
    x = c.data(c.shape(least=2))
    if c.has("zerorow"):
        x.value.reshape(-1, x.shape[-1])[0] = x.quant[1] if x.quant else 0
    return c.main([x], quant=layers.signed_unit_range(c.kind))


@family("LOCAL_RESPONSE_NORMALIZATION", "f32", "mixed radius0 radius2 radius20 squareroot")
def local_response_normalization(c):
    c.resolver = oracle.OPTIMIZED  # The reference kernel's window stops one channel short.
    return c.main(
        [c.data(c.shape(4))],
        radius=c.number("radius", c.int(1, 5)),
        bias=c.uniform(0.5, 2),
        alpha=c.uniform(0.01, 1),
        beta=0.5 if c.has("squareroot") else c.uniform(0.3, 1),
    )


@family(
    "QUANTIZE",
    "f32",
    """to-qu8 to-qi8 to-qi16 to-qu8-ties to-qi8-ties to-qi16-ties to-qi8-nearties to-qu8-nearties
    to-qi8-scalar to-qi8-empty to-qi8-perchannel to-qu8-perchannel to-qi16-perchannel""",
)
@family("QUANTIZE", "qu8 qi8", "to-qu8 to-qi8 to-qi16 to-qu8-ties to-qi8-ties flipsign")
@family("QUANTIZE", "qi16", "to-qi8 to-qi16 to-qi32 to-qi8-ties")
@family("QUANTIZE", "qi32", "to-qi8 to-qi16")
def quantize_operator(c):
    if c.kind == "qi32":
        x = c.tensor("qi32", c.rng.integers(-(2**20), 2**20, c.shape()), (float(np.float32(c.uniform(1e-6, 1e-5))), 0))
    else:
        x = c.data(c.shape(least=2 if c.has("perchannel") else 1, size=400))
    if c.has("flipsign"):
        out, shift = ("qi8", -128) if c.kind == "qu8" else ("qu8", 128)
        return c.main([x], out=out, quant=(x.quant[0], x.quant[1] + shift))
    out = c.words[1]
    if c.has("perchannel"):
        axis, _ = c.axis(len(x.shape))
        quants = [c.quant(out, -c.uniform(3, 6), c.uniform(3, 6)) for _ in range(x.shape[axis])]
        y = c.main([x], out=out, quant=tuple(map(np.array, zip(*quants, strict=True))), shapes=[x.shape])
        y.axis = axis
        return y
    if out == "qi32":
        return c.main([x], out=out, quant=(float(np.float32(x.quant[0] / c.uniform(3, 200))), 0))
    scale, zero = c.fit("QUANTIZE", [x], out, {})
    if c.has("ties", "nearties") and c.kind == "f32":
        x.value = ((np.floor(x.value / scale) + 0.5) * scale).astype(np.float32)
    elif c.has("ties") and c.kind != "qi16":
        scale, zero = x.quant[0] * c.pick(2, 4), sum(limits(out)) // 2 + c.int(-20, 20)
    return c.main([x], out=out, quant=(scale, zero))


@family("DEQUANTIZE", "qu8 qi8", "mixed scalar empty rank5 perchannel", also="qi16 f16")
@family("DEQUANTIZE", "qi4 qi2", "constant constant-perchannel")
def dequantize(c):
    shape = c.shape(least=2)
    if c.has("constant"):
        x = layers.symmetric(c, c.rng.normal(0, 1, shape), c.kind, 0 if c.has("perchannel") else None)
        return c.op("CONCATENATION", [c.main([x], out="f32"), c.data([1, *shape[1:]], kind="f32")], axis=0)
    x = c.data(shape)
    if c.has("perchannel"):
        x.axis, _ = c.axis(len(shape))
        x.quant = tuple(
            map(
                np.array,
                zip(*[c.quant(c.kind, -c.uniform(1, 6), c.uniform(1, 6)) for _ in range(shape[x.axis])], strict=True),
            )
        )
    return c.main([x], out="f32")


@family("FAKE_QUANT", "f32", "bits8 bits4 bits10 bits8-positive")
def fake_quant(c):
    c.has_thresholds = True
    low, high = 0.0 if c.has("positive") else -c.uniform(1, 3), c.uniform(1, 3)
    return c.main([c.data(c.shape(), low - 0.3, high + 0.3)], min=low, max=high, numBits=c.number("bits"))
