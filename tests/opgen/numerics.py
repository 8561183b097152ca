"""Numpy restatements of the oracle's integer arithmetic, checked on a corpus: python -m opgen.numerics DIR

Operators that rescale an integer are tried with every way of deriving and applying the multiplier,
so the table printed shows which one the expected outputs follow and how many cases rule out the others.
"""

import argparse
import collections
import functools
import itertools
import math
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from litert_support.model import KINDS, PACKED_BITS, Node, Tensor, dtype, limits

from .check import load

f32, i64 = np.float32, np.int64
PRECISIONS = "f64", "f32product", "f32"
ROUNDINGS = "twice", "once", "short", "real"

# Fixed-point pieces


def nearest(x):
    """Rounds halves away from zero."""
    x = np.asarray(x, np.float64)
    return np.trunc(x + np.copysign(0.5, x)).astype(i64)


def split(real):
    """real is close to mantissa * 2**(exponent - 31), with the mantissa in [2**30, 2**31)."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = nearest(fraction * 2**31)
    carry = mantissa >> 31
    return mantissa >> carry, exponent + carry


def high_product(a, b):
    return (np.asarray(a, i64) * b + 2**30) >> 31


def shift_away(x, count):
    return np.sign(x) * ((np.abs(x) + (i64(1) << count >> 1)) >> count)


def apply(x, mantissa, exponent, rounding="twice"):
    if rounding == "twice":
        return shift_away(high_product(x << np.maximum(exponent, 0), mantissa), np.maximum(-exponent, 0))
    if rounding == "short":
        mantissa, exponent = np.minimum((mantissa + 2**15) >> 16, 2**15 - 1), exponent + 16
    return (x * mantissa + (i64(1) << 30 - exponent)) >> 31 - exponent


def rescale(x, real, rounding):
    return nearest(x * real) if rounding == "real" else apply(x, *split(real), rounding)


def ratio(a, b, out, precision):
    product = np.float64(a) * np.float64(b) if precision == "f64" else f32(a) * f32(b)
    return np.float64(product / f32(out)) if precision == "f32" else np.float64(product) / out


def centred(tensor):
    return tensor.value.astype(i64) - np.ravel(tensor.quant[1])[0]


def clamp(node, codes):
    out = node.outputs[0]
    bounds = {1: (0, None), 2: (-1, 1), 3: (0, 6)}.get(node.options.get("fusedActivationFunction"), (None, None))
    bounds = [None if bound is None else out.quant[1] + nearest(f32(bound) / f32(out.quant[0])) for bound in bounds]
    return np.clip(np.clip(codes, *limits(out.kind)), *bounds)


def finish(node, scaled):
    return clamp(node, scaled + node.outputs[0].quant[1])


# Sums of products


def taps(node, x, kernel):
    """Yields (row, column, the zero-padded input as that kernel position sees it)."""
    pads, views = [], []
    for side, size, count, k in zip("HW", x.shape[1:3], node.outputs[0].shape[1:3], kernel, strict=True):
        stride, dilation = node.options[f"stride{side}"], node.options.get(f"dilation{side}Factor", 1)
        total = max(0, (count - 1) * stride + (k - 1) * dilation + 1 - size)
        pads.append((total // 2, total - total // 2))
        views.append([slice(i * dilation, i * dilation + (count - 1) * stride + 1, stride) for i in range(k)])
    x = np.pad(x, [(0, 0), *pads, (0, 0)])
    for (i, rows), (j, columns) in itertools.product(*map(enumerate, views)):
        yield i, j, x[:, rows, columns]


def conv_sums(node, x, w):
    groups = x.shape[3] // w.shape[3]
    return sum(
        np.concatenate(
            [a @ b.T for a, b in zip(np.split(seen, groups, 3), np.split(w[:, i, j], groups), strict=True)], 3
        )
        for i, j, seen in taps(node, x, w.shape[1:3])
    )


def depthwise_sums(node, x, w):
    return sum(seen.repeat(w.shape[3] // x.shape[3], 3) * w[0, i, j] for i, j, seen in taps(node, x, w.shape[1:3]))


def transpose_conv_sums(node, x, w):
    (_, height, width, _), down, across = node.outputs[0].shape, node.options["strideH"], node.options["strideW"]
    rows, columns = (x.shape[1] - 1) * down + 1, (x.shape[2] - 1) * across + 1
    full = np.zeros([len(x), rows + w.shape[1] + down, columns + w.shape[2] + across, len(w)], i64)
    for i, j in np.ndindex(w.shape[1:3]):
        full[:, i : i + rows : down, j : j + columns : across] += x @ w[:, i, j].T
    top, left = max(0, rows + w.shape[1] - 1 - height) // 2, max(0, columns + w.shape[2] - 1 - width) // 2
    return full[:, top : top + height, left : left + width]


SUMS = {
    "CONV_2D": conv_sums,
    "DEPTHWISE_CONV_2D": depthwise_sums,
    "TRANSPOSE_CONV": transpose_conv_sums,
    "FULLY_CONNECTED": lambda node, x, w: (x.reshape(-1, w.shape[1]) @ w.T).reshape(node.outputs[0].shape),
    "BATCH_MATMUL": lambda node, x, w: (
        (x.mT if node.options.get("adjX") else x) @ (w.mT if node.options.get("adjY") else w)
    ),
    "MUL": lambda node, x, w: x * w,
}


def operands(node):
    """(activations, weights, bias or None)."""
    inputs = [*node.inputs, None, None]
    return (inputs[2], inputs[1], inputs[3]) if node.name == "TRANSPOSE_CONV" else inputs[:3]


def accumulate(node):
    x, w, bias = operands(node)
    return SUMS[node.name](node, centred(x), centred(w)) + (bias.value if bias else 0)


def products(node, precision, rounding, sums=None):
    x, w, _ = operands(node)
    real = ratio(x.quant[0], w.quant[0], node.outputs[0].quant[0], precision)
    return finish(node, rescale(accumulate(node) if sums is None else sums, real, rounding))


# Other operators with a multiplier


def add(node, precision, rounding):
    (a, b), out = node.inputs, node.outputs[0]
    sign = -1 if node.name == "SUB" else 1
    if a.kind == "qi16" and node.options["potScaleInt16"]:
        a, b = (shift_away(centred(t), round(math.log2(out.quant[0] / t.quant[0]))) for t in (a, b))
        return finish(node, a + sign * b)
    lift, common = 15 if a.kind == "qi16" else 20, 2 * max(a.quant[0], b.quant[0])
    a, b = (rescale(centred(t) << lift, ratio(t.quant[0], 1, common, precision), rounding) for t in (a, b))
    return finish(node, rescale(a + sign * b, ratio(common, 1, out.quant[0] * 2**lift, precision), rounding))


def reduce(node, precision, rounding):
    (x, axes), out = node.inputs, node.outputs[0]
    total = centred(x).sum(tuple({int(axis) % len(x.shape) for axis in axes.value.flat})).reshape(out.shape)
    real, count = (
        ratio(x.quant[0], 1, out.quant[0], precision),
        x.value.size // total.size if node.name == "MEAN" else 1,
    )
    if rounding == "real":
        return finish(node, nearest(total * real / count))
    mantissa, exponent = split(real)
    lift = min(count.bit_length() - 1, 31 + exponent)
    return finish(node, apply(total, (mantissa << lift) // count, exponent - lift, rounding))


def requantize(node, precision, rounding):
    x = node.inputs[0]
    return finish(node, rescale(centred(x), ratio(x.quant[0], 1, node.outputs[0].quant[0], precision), rounding))


# Operators with one way of doing things


def quantize_float(node):
    x, out = node.inputs[0].value, node.outputs[0]
    scale, zero = (np.reshape(p, [-1 if d == out.axis else 1 for d in range(x.ndim)]) for p in out.quant)
    return np.clip(nearest(x / f32(scale)) + zero, *limits(out.kind))


def average_pool(node):
    x, kernel = node.inputs[0].value.astype(i64), (node.options["filterHeight"], node.options["filterWidth"])
    total, count = (sum(seen for _, _, seen in taps(node, values, kernel)) for values in (x, np.ones_like(x)))
    return clamp(node, np.sign(total) * ((np.abs(total) + count // 2) // count))


def concatenation(node):
    out, parts = node.outputs[0], []
    for x in node.inputs:
        gain = f32(x.quant[0]) * (1 / f32(out.quant[0]))
        parts.append(
            x.value if x.quant == out.quant else nearest(f32(x.value) * gain + f32(-x.quant[1]) * gain) + out.quant[1]
        )
    return clamp(node, np.concatenate(parts, node.options["axis"]))


def resize_bilinear(node):
    x, out, half = node.inputs[0], node.outputs[0], node.options["halfPixelCenters"]
    sides = []  # Per axis: the two source indices, each with its weight.
    for size, count in zip(x.shape[1:3], out.shape[1:3], strict=True):
        trim = int(node.options["alignCorners"] and count > 1)
        if x.kind == "qu8":
            step, index = f32(size - trim) / f32(count - trim), np.arange(count, dtype=f32)
            at, one = (index + f32(0.5)) * step - f32(0.5) if half else index * step, 1
        else:
            step = (1024 * (size - trim) + (count - trim) // 2) // (count - trim)
            at, one = np.arange(count) * step + (step // 2 - 512) * half, 1024
        low, high = np.maximum(at // one, 0), np.minimum(-(-at // one), size - 1)
        sides.append([(low.astype(int), one - (at - low * one)), (high.astype(int), at - low * one)])
    total = 0
    for (columns, across), (rows, down) in itertools.product(sides[1], sides[0]):
        total = total + x.value[:, rows][:, :, columns] * down[:, None, None] * across[:, None]
    return np.trunc(total + f32(0.5)) if x.kind == "qu8" else shift_away(total, 20)


def fixed(real, bits=31):
    return int(nearest(real * 2**bits))


def exp_of_negative(a):
    """Q5.26 in, Q0.31 out."""
    rest = (a & 2**24 - 1) - 2**24
    t = (rest << 5) + 2**28
    t2 = high_product(t, t)
    tail = shift_away(high_product(shift_away(high_product(t2, t2), 2) + high_product(t2, t), fixed(1 / 3)) + t2, 1)
    result = fixed(math.exp(-1 / 8)) + high_product(t + tail, fixed(math.exp(-1 / 8)))
    for power in range(-2, 5):
        result = np.where(rest - a >> 26 + power & 1, high_product(result, fixed(math.exp(-(2.0**power)))), result)
    return np.where(a == 0, 2**31 - 1, result)


def reciprocal(m):
    """m / 2**31 in [1, 2) in, Q0.31 out."""
    half = m >> 1
    guess = fixed(48 / 17, 29) + high_product(half, fixed(-32 / 17, 29))
    for _ in range(3):
        guess = guess + 4 * high_product(guess, 2**29 - high_product(half, guess))
    return np.minimum(2 * guess, 2**31 - 1)


def table_lookup(function, low, high, x):
    """The 513-entry interpolated table of the 16-bit softmax."""
    points = function(np.linspace(low, high, 1025)) * 32768
    knots, middles = points[::2], points[1::2]
    table = nearest(knots)
    table[:-1] -= nearest((nearest((knots[1:] + table[:-1]) / 2) - nearest(middles)) / 2)
    table, x = np.minimum(table, 32767), np.clip(x, -32768, 32767) + 32768
    return table[x >> 7] + ((table[(x >> 7) + 1] - table[x >> 7]) * (x & 127) + 64 >> 7)


def softmax(node):
    x, out, beta = node.inputs[0], node.outputs[0], node.options["beta"]
    below = x.value.astype(i64) - x.value.max(-1, keepdims=True)
    if x.kind == "qi16":
        e = table_lookup(
            np.exp, -10, 0, rescale(below, float(f32(x.quant[0]) * f32(beta)) / (10 / 65535), "twice") + 32767
        )
        total = e.sum(-1, keepdims=True)
        bits = np.frexp(total)[1].astype(i64)
        inverse = table_lookup(lambda v: 1 / (1 + v), 0, 1, ((total << 31 - bits) + 2**13 >> 14) - 3 * 2**15)
        return np.clip(e * inverse + (1 << bits - 2) >> bits - 1, 0, 32767)
    mantissa, exponent = split(min(beta * x.quant[0] * 2**26, 2**31 - 1))
    kept = -below <= 31 * 2**26 >> exponent
    e = kept * exp_of_negative(high_product(below * kept << exponent, mantissa))
    total = shift_away(e, 12).sum(-1, keepdims=True)
    bits = np.frexp(total)[1].astype(i64)
    share = shift_away(high_product(reciprocal(total << 32 - bits), e), bits + 11 - 8 * out.value.itemsize)
    return np.clip(share + limits(out.kind)[0], *limits(out.kind))


# Entries of the 16-bit logistic table that were measured one above round(65536 / (1 + exp(-i / 24))).
RAISED = [
    4,
    8,
    12,
    14,
    15,
    16,
    17,
    19,
    20,
    21,
    22,
    25,
    27,
    28,
    29,
    30,
    31,
    33,
    34,
    35,
    37,
    39,
    40,
    41,
    43,
    44,
    45,
    46,
    49,
    50,
    54,
    62,
    63,
    64,
    66,
    82,
    86,
    93,
    100,
    103,
    112,
    116,
    135,
    255,
]


def logistic_or_tanh(node):
    x, out, tanh = node.inputs[0], node.outputs[0], node.name == "TANH"
    if x.kind != "qi16":
        real = f32(x.quant[0]) * f32(centred(x))
        return finish(node, nearest((np.tanh(real) if tanh else 1 / (1 + np.exp(-real))) * (1 / f32(out.quant[0]))))
    table = nearest(65536 / (1 + np.exp(-np.arange(256) / 24))) + np.isin(np.arange(256), RAISED)
    gain, shift = x.quant[0] * 3 * 4096, 0
    while gain <= 32767 / 2:
        gain, shift = gain * 2, shift + 1
    at, bits = centred(x) * int(gain) + (1 << shift >> 1) >> shift, 8 if tanh else 9
    index = np.minimum(np.abs(at) >> bits, 254)
    y = (table[index] << bits) + (np.abs(at) & 2**bits - 1) * (table[index + 1] - table[index])
    y = np.where(np.abs(at) >> bits > 254, 65535 << 8 if tanh else 32767 << 10, y)
    if tanh:
        return np.where(at >= 0, y - 2**23 + 128, 2**23 - y + 127) >> 8
    return np.where(at >= 0, y + 512, 2**25 - y + 511) >> 10


WITH_MULTIPLIER = {
    **dict.fromkeys(SUMS, products),
    "ADD": add,
    "SUB": add,
    "MEAN": reduce,
    "SUM": reduce,
    "QUANTIZE": requantize,
}
OTHERS = {
    "AVERAGE_POOL_2D": average_pool,
    "CONCATENATION": concatenation,
    "RESIZE_BILINEAR": resize_bilinear,
    "SOFTMAX": softmax,
    "LOGISTIC": logistic_or_tanh,
    "TANH": logistic_or_tanh,
    "QUANTIZE": quantize_float,
}


def read_nodes(folder):
    """A case's operators holding their input and expected values; none unless every value is on file."""
    model = schema.ModelT.InitFromPackedBuf((folder / "model.tflite").read_bytes(), 0)
    graph = model.subgraphs[0]
    if len(model.operatorCodes) != 1 or any(t.sparsity for t in graph.tensors):
        return []
    values = dict(zip([*graph.inputs, *graph.outputs], load(folder, "input") + load(folder, "expected"), strict=True))

    def tensor(index):
        t = graph.tensors[index]
        kind = next(k for k, (name, _) in KINDS.items() if getattr(schema.TensorType, name) == t.type)
        if index not in values:
            flat = np.frombuffer(model.buffers[t.buffer].data if t.buffer else b"", dtype(kind))
            if bits := PACKED_BITS.get(kind):
                flat = (flat[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.int8) >> 8 - bits).ravel()
            values[index] = flat[: math.prod(t.shape)].reshape(t.shape)
        if not (q := t.quantization):
            return Tensor(kind, values[index])
        quant = (q.scale, q.zeroPoint) if len(q.scale) > 1 else (float(q.scale[0]), int(q.zeroPoint[0]))
        return Tensor("q" + kind, values[index], quant, axis=q.quantizedDimension)

    return [
        Node(
            folder.parent.name,
            [tensor(i) if i >= 0 else None for i in op.inputs],
            [tensor(i) for i in op.outputs],
            vars(op.builtinOptions) if op.builtinOptions else {},
        )
        for op in graph.operators
    ]


def main():
    parser = argparse.ArgumentParser(prog="opgen.numerics", description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus, totals, matches = (
        parser.parse_args().corpus,
        collections.Counter(),
        collections.defaultdict(collections.Counter),
    )
    for folder in sorted(path for name in {*WITH_MULTIPLIER, *OTHERS} for path in corpus.glob(f"{name}/*")):
        name, nodes, (kind, *words) = folder.parent.name, read_nodes(folder), folder.name.split("-")
        if not nodes or "out32" in words or not nodes[0].outputs[0].quant or not nodes[0].outputs[0].value.size:
            continue
        group = " ".join([name, kind, *(w for w in ("perchannel", "bias32") if w in words and name in SUMS)])
        if kind[0] == "q" and name in WITH_MULTIPLIER:
            ways = {
                f"{p}/{r}": functools.partial(WITH_MULTIPLIER[name], precision=p, rounding=r)
                for p in PRECISIONS
                for r in ROUNDINGS
            }
        else:
            ways = {"as described": OTHERS[name]}
        totals[group] += 1
        for way, compute in ways.items():
            matches[group][way] += all(np.array_equal(compute(node), node.outputs[0].value) for node in nodes)
    for group, total in sorted(totals.items()):
        right = [way for way, count in matches[group].items() if count == total]
        near = [f"{way} {count}" for way, count in matches[group].most_common() if count < total][:3]
        print(
            f"{group}, {total} cases: {', '.join(right) or 'NO MATCH'}"
            + (f"  (then {', '.join(near)})" if near else "")
        )


if __name__ == "__main__":
    main()
