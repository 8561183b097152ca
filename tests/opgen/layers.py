"""Layers with weights and realistic quantization, shared by the operator and graph recipes."""

import math

import numpy as np

from litert_support.model import Tensor, limits, type_code

from .case import FIT, NONE, SAME, quantize, require


def symmetric(c, real, kind="qi8", axis=None, largest=None, const=True):
    """Quantizes with zero point 0, per channel along `axis` or per tensor."""
    others = None if axis is None else tuple(d for d in range(real.ndim) if d != axis)
    peak = np.maximum(np.abs(real).max(others, keepdims=True), 1e-3)
    scale = c.round_scale(peak / (largest or limits(kind)[1]))
    quant = (scale.item(), 0) if axis is None else (scale.ravel(), np.zeros(scale.size, int))
    value = quantize(real, kind, scale)
    if kind in ("qi4", "qi2"):  # These also use their most negative code.
        value[(value == -limits(kind)[1]) & (c.rng.random(real.shape) < 0.4)] -= 1
    return c.tensor(kind, value, quant, const, axis=axis or 0)


def weights(c, x, shape, axis, fan_in, per_channel=True):
    """Weights for input x in the case's scheme, scaled so that outputs spread over a few units."""
    spread = float(np.sqrt(np.mean(np.square(x.real(), dtype=np.float64)))) if x.value.size else 1
    real = c.rng.normal(0, (4 if c.has("relu6") else 2) / (max(spread, 0.05) * math.sqrt(fan_in)), shape)
    real *= c.rng.uniform(0.5, 1.4, [n if d == axis else 1 for d, n in enumerate(shape)])
    const = not c.has("fedweights")
    if x.kind == "qu8":
        quant = c.quant("qu8", real.min(), real.max())
        if c.has("ties"):
            quant = quant[0] * 16, 128
        return c.tensor("qu8", quantize(real, "qu8", *quant), quant, const)
    if x.kind[0] == "q" or c.kind == "hybrid":
        kind = "qi4" if c.has("int4") else "qi2" if c.has("int2") else "qi8"
        per_channel = c.has("perchannel") or per_channel and not c.has("pertensor")
        # Coarse weights keep the final shift short, so that rounding ties are frequent.
        return symmetric(c, real, kind, axis if per_channel else None, 7 if c.has("ties") else None, const)
    if c.has("f16weights"):
        return c.op("DEQUANTIZE", [c.const(real, "f16")], out="f32")
    return c.tensor(x.kind, real, const=const)


def bias(c, x, w, count):
    """Returns the bias (None under `nobias`) and the options that go with it."""
    real = c.rng.normal(0.2, 0.7, count)
    if c.has("nobias"):
        return None, {}
    if x.kind[0] != "q":
        return c.tensor(x.kind, real, const=not c.has("fedweights")), {}
    kind = "qi64" if x.kind == "qi16" and not c.has("bias32") else "qi32"
    scale = np.float32(x.quant[0] * w.quant[0])
    tensor = c.tensor(kind, quantize(real, kind, scale), (scale, w.quant[1] * 0), not c.has("fedweights"))
    return tensor, {"quantizedBiasType": type_code(kind)} if c.has("bias32") else {}


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def window(stride, padding, activation, dilation=None):
    options = dict(
        zip(("strideH", "strideW"), pair(stride), strict=True), padding=padding, fusedActivationFunction=activation
    )
    if dilation:
        options.update(zip(("dilationHFactor", "dilationWFactor"), pair(dilation), strict=True))
    return options


def conv(c, x, filters, kernel=1, stride=1, padding=SAME, act=NONE, dilation=1, groups=1):
    shape = [filters, *pair(kernel), x.shape[3] // groups]
    w = weights(c, x, shape, 0, math.prod(shape[1:]))
    b, extra = bias(c, x, w, filters)
    return c.op("CONV_2D", [x, w, b], quant=FIT, **window(stride, padding, act, dilation), **extra)


def depthwise(c, x, kernel=3, stride=1, padding=SAME, act=NONE, dilation=1, multiplier=1):
    shape = [1, *pair(kernel), x.shape[3] * multiplier]
    w = weights(c, x, shape, 3, shape[1] * shape[2])
    b, _ = bias(c, x, w, shape[3])
    inputs = [x, w, b] if b else [x, w]
    return c.op(
        "DEPTHWISE_CONV_2D", inputs, quant=FIT, depthMultiplier=multiplier, **window(stride, padding, act, dilation)
    )


def transpose_conv(c, x, filters, kernel, stride, padding=SAME, act=NONE, trim=0):
    kernel, stride = pair(kernel), pair(stride)
    size = [
        n * s - min(trim, s - 1) if padding == SAME else (n - 1) * s + k + min(trim, s - 1)
        for n, k, s in zip(x.shape[1:3], kernel, stride, strict=True)
    ]
    w = weights(c, x, [filters, *kernel, x.shape[3]], 0, x.shape[3] * max(1, math.prod(kernel) / math.prod(stride)))
    b, extra = bias(c, x, w, filters)
    inputs = [c.operand([x.shape[0], *size, filters]), w, x] + ([b] if b else [])
    return c.op("TRANSPOSE_CONV", inputs, out=x.kind, quant=FIT, **window(stride, padding, act), **extra)


def dense(c, x, units, act=NONE, depth=None, out=None, **options):
    depth = depth or x.shape[-1]
    w = weights(c, x, [units, depth], 0, depth, per_channel=False)
    b, extra = bias(c, x, w, units)
    inputs = [x, w] if c.has("twoinputs") else [x, w, b]
    return c.op("FULLY_CONNECTED", inputs, out=out, quant=FIT, fusedActivationFunction=act, **extra, **options)


def pool(c, name, x, kernel, stride, padding=SAME, act=NONE):
    height, width = pair(kernel)
    return c.op(name, [x], filterHeight=height, filterWidth=width, **window(stride, padding, act))


def arithmetic(c, name, a, b, act=NONE):
    extra = {"potScaleInt16": False} if name in ("ADD", "SUB") and a.kind == "qi16" else {}
    return c.op(name, [a, b], quant=FIT, fusedActivationFunction=act, **extra)


def unit_range(kind):
    """The fixed output quantization of operators whose results lie in [0, 1]."""
    return {"qu8": (1 / 256, 0), "qi8": (1 / 256, -128), "qi16": (1 / 32768, 0)}.get(kind)


def signed_unit_range(kind):
    return {"qu8": (1 / 128, 128), "qi8": (1 / 128, 0), "qi16": (1 / 32768, 0)}.get(kind)


def softmax(c, x, beta=1.0):
    return c.op("SOFTMAX", [x], quant=unit_range(x.kind), beta=beta)


def logistic_or_tanh(c, name, x):
    """LOGISTIC or TANH. The 8-bit kernels tabulate a libm function; input scales that put a table
    entry near a rounding tie are redrawn, so any faithful libm gives the same table."""
    quant = signed_unit_range(x.kind) if name == "TANH" else unit_range(x.kind)
    if x.kind in ("qi8", "qu8"):
        low, high = limits(x.kind)
        real = Tensor(x.kind, np.arange(low, high + 1), x.quant).real().astype(np.float64)
        steps = (np.tanh(real) if name == "TANH" else 1 / (1 + np.exp(-real))) / quant[0]
        require(np.abs(steps % 1 - 0.5).min() > 2e-4, "table entry near a tie")
    return c.op(name, [x], quant=quant)
