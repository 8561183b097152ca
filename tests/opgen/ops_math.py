"""Element-wise operators, reductions and casts."""

import numpy as np

from litert_support.model import dtype, limits, type_code

from . import layers
from .case import FIT, NONE, RELU, family, quantize, require


def broadcast_shapes(c):
    """Two operand shapes for the words same, broadcast, scalarlhs, scalarrhs, channel and spatial."""
    full = c.shape(least=3 if c.has("broadcast", "channel", "spatial") else 1, size=300)
    a, b = list(full), list(full)
    if c.has("broadcast"):
        sides = [0, 1, *c.ints(0, 2, len(full) - 2)]
        for dim, side in zip(c.order(len(full)), sides, strict=True):
            if side < 2 and full[dim]:
                (a, b)[side][dim] = 1
        if b[0] == 1 and c.chance():
            del b[0]
    elif c.has("channel"):
        b = full[-1:]
    elif c.has("spatial"):
        b[-1] = 1
    elif c.has("scalarlhs"):
        a = c.pick([], [1])
    elif c.has("scalarrhs"):
        b = c.pick([], [1])
    return a, b


def operands(c, low=None, high=None):
    a, b = broadcast_shapes(c)
    return c.data(a, low, high), c.data(b, low, high, const=c.has("constant"))


def away_from_zero(tensor, least):
    """Moves small values out to at least `least` in magnitude, for use as divisors."""
    real = tensor.real().astype(np.float64)
    real = np.where(np.abs(real) < least, np.where(real < 0, -least, least) + real, real)
    tensor.value = quantize(real, tensor.kind, *tensor.quant) if tensor.quant else real.astype(dtype(tensor.kind))
    return tensor


BROADCASTS = "same broadcast scalarlhs scalarrhs-constant channel-constant broadcast-rank5"
MORE = "spatial broadcast-rank6 scalar empty relu relu6 relu1 broadcast-relu6 channels67 anybatch"


@family("ADD MUL", "f32 qu8 qi8", f"{BROADCASTS} {MORE}")
@family("SUB", "f32 qu8 qi8", f"{BROADCASTS} relu6")
@family("ADD SUB MUL", "qu8 qi8", "ties-linear lopsided-linear")
@family("ADD SUB MUL", "qi16", "same broadcast scalarrhs-constant relu6 lopsided-linear")
@family("ADD SUB MUL", "i32 i64", "same-linear broadcast-linear relu")
@family("ADD MUL", "i16 f16", "same-linear broadcast-linear")
@family("MUL", "u32 c64", "same-linear broadcast-linear")
def arithmetic(c):
    if c.kind[0] in "iu":
        bound = int(limits(c.kind)[1] ** 0.5) if c.operator == "MUL" else limits(c.kind)[1] // 2
        a, b = operands(c, -bound, bound)
    elif c.has("lopsided"):
        shape = c.shape(size=400)
        a, b = c.pick(list, reversed)([c.data(shape), c.data(shape, -c.uniform(0.02, 0.3), c.uniform(0.02, 0.3))])
    elif c.has("relu6"):
        a, b = operands(c, -c.uniform(4, 5), c.uniform(4, 5))
    else:
        a, b = operands(c)
    return layers.arithmetic(c, c.operator, a, b, c.activation((NONE,) * 5 + (RELU,)))


@family("ADD SUB", "qi16", "ties-potscale")
def power_of_two_arithmetic(c):
    shape, scale = c.shape(), 2.0 ** -c.int(11, 13)
    a, b = c.data(shape, quant=(scale, 0)), c.data(shape, quant=(scale / c.pick(2, 4, 8), 0))
    return c.main([a, b], quant=(scale, 0), potScaleInt16=True)


@family("DIV", "f32", f"{BROADCASTS} relu6")
@family("DIV", "i32 qu8 qi8", "same broadcast scalarrhs-constant", also="qi16")
@family("FLOOR_DIV FLOOR_MOD", "f32 i32", "same broadcast scalarrhs", also="i8 i16")
@family("FLOOR_MOD", "i64", "same")
def division(c):
    left, right = broadcast_shapes(c)
    if c.kind[0] == "i":
        bound = limits(c.kind)[1]
        a, b = (
            c.data(left, -bound, bound),
            c.data(right, -min(bound // 8, 1000), min(bound // 8, 1000), const=c.has("constant")),
        )
    else:
        a, b = c.data(left, -c.uniform(6, 12), c.uniform(6, 12)), c.data(right, const=c.has("constant"))
    away_from_zero(b, 1 if c.kind[0] == "i" else 0.7)
    if a.quant:  # A tiny numerator makes the kernel shift by more than 31 bits, which is undefined.
        away_from_zero(a, 2)
    if c.operator == "DIV":
        return layers.arithmetic(c, "DIV", a, b, c.activation((NONE,)))
    return c.main([a, b])


@family("SQUARED_DIFFERENCE", "f32 qi8", "same broadcast scalarrhs channel-constant", also="i32")
def squared_difference(c):
    return c.main(operands(c, *((-20000, 20000) if c.kind == "i32" else ())), quant=FIT)


@family("MAXIMUM MINIMUM", "f32 qi8", "same broadcast scalarrhs-constant broadcast-rank5", also="qu8 qi16 i32 i64 f16")
def extremum(c):
    left, right = broadcast_shapes(c)
    a = c.data(left)
    return c.main([a, c.like(a, right, c.has("constant"))])


@family("POW", "f32", "same broadcast scalarrhs-constant negativebase", also="i32")
def power(c):
    left, right = broadcast_shapes(c)
    if c.kind == "i32" or c.has("negativebase"):
        return c.main([c.data(left, -7, 7), c.tensor(c.kind, c.rng.integers(0, 8, right))])
    return c.main([c.data(left, 0.1, 5), c.data(right, -2, 3, const=c.has("constant"))])


@family("ATAN2", "f32", "mixed axes", also="f16 f64")
def atan2(c):
    shape = c.shape()
    y, x = c.data(shape), c.data(shape)
    if c.has("axes"):
        y.value.flat[::3], x.value.flat[::4] = 0, 0
    return c.main([y, x])


@family("PRELU", "f32 qu8 qi8", "channel same scalarrhs spatial-rank4", also="qi16")
def prelu(c):
    left, right = broadcast_shapes(c)
    return c.main([c.data(left), c.data(right, -c.uniform(0.1, 0.5), c.uniform(0.3, 1.4), const=True)], quant=FIT)


@family("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "f32", "same broadcast", also="i32 i64 qu8 qi8 qi16")
@family("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "qi8", "broadcast-rescaled")
@family("EQUAL NOT_EQUAL", "str", "same broadcast", also="bool")
@family("EQUAL NOT_EQUAL LESS GREATER_EQUAL", "f16", "same")
def comparison(c):
    left, right = broadcast_shapes(c)
    # Both sides draw from a few values, so that equality occurs.
    pool = c.data([5], const=True, **({"low": -1, "high": 1} if c.kind[0] == "q" else {}))
    a, b = (c.tensor(c.kind, c.rng.choice(pool.value, shape), pool.quant) for shape in (left, right))
    if c.has("rescaled"):
        b.quant = a.quant[0] * c.pick(0.5, 2), c.int(-20, 20)
        b.value = quantize(c.rng.choice(pool.real(), right), c.kind, *b.quant)
    return c.main([a, b], out="bool")


@family("LOGICAL_AND LOGICAL_OR", "bool", "same broadcast scalarrhs")
@family("BITWISE_XOR", "i32", "same broadcast", also="i8 u8 i16 u16 u32")
def bitwise(c):
    return c.main(operands(c))


@family("RIGHT_SHIFT", "i32", "same broadcast outofrange", also="i8 u8 i16 u16 u32")
def right_shift(c):
    left, right = broadcast_shapes(c)
    bits = 8 * np.dtype(dtype(c.kind)).itemsize
    return c.main([c.data(left), c.data(right, *((-8, bits + 8) if c.has("outofrange") else (0, bits - 1)))])


@family("ADD_N", "f32 i32", "inputs2 inputs5")
def add_n(c):
    shape, bounds = c.shape(size=100), (-(10**8), 10**8) if c.kind == "i32" else ()
    return c.main([c.data(shape, *bounds) for _ in range(c.number("inputs"))])


@family("SELECT SELECT_V2", "f32", "same scalarcondition", also="bool qu8 qi8 qi16 i32 i64 u32 f16")
@family("SELECT", "f32 qi8", "rowcondition")
@family("SELECT_V2", "f32 qi8", "broadcast broadcast-rank5")
def select(c):
    left, right = broadcast_shapes(c)
    a = c.data(left)
    shape = [] if c.has("scalarcondition") else left[:1] if c.has("rowcondition") else c.pick(left, right)
    return c.main([c.data(shape, kind="bool"), a, c.like(a, right)], out=c.kind)


def sweep(c, low=None, high=None):
    """Unary input. The word `all` visits every 8-bit code, or 16-bit codes across the whole range."""
    x = c.data([c.int(257, 300) * (2 if c.kind == "qi16" else 1)] if c.has("all") else c.shape(), low, high)
    if c.has("all") and c.kind in ("qi8", "qu8"):
        first, last = limits(c.kind)
        if low and low > 0:  # Logarithms and roots keep clear of zero.
            first = int(quantize(low, c.kind, *x.quant))
        x.value = c.rng.permutation(np.resize(np.arange(first, last + 1), x.shape)).astype(x.value.dtype)
    return x


@family("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU HARD_SWISH", "f32", "mixed scalar")
@family("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU HARD_SWISH", "qu8 qi8", "all all-samescale")
@family("RELU RELU6 LEAKY_RELU", "qi16", "all all-samescale")
@family("RELU", "f32", "empty rank6")
@family("HARD_SWISH", "qu8 qi8", "all-narrow all-wide")
@family("LEAKY_RELU", "f32 qi8", "steep")
@family("ELU", "f32", "mixed wide")
@family("ELU", "qi8", "all")
@family("GELU", "f32", "erf approximate erf-wide approximate-wide", also="f16")
@family("GELU", "qu8 qi8", "all-erf all-approximate", also="qi16")
def rectifier(c):
    reach = {"RELU_N1_TO_1": 1.5, "RELU_0_TO_1": 1.3}.get(
        c.operator, 30 if c.has("wide") else 1 if c.has("narrow") else 7.5
    )
    x = sweep(c, -reach * c.uniform(0.7 if c.operator == "RELU_N1_TO_1" else 0.25, 0.9), reach * c.uniform(0.85, 1.1))
    options = {
        "LEAKY_RELU": {"alpha": c.uniform(1.2, 2.5) if c.has("steep") else c.uniform(0.01, 0.4)},
        "GELU": {"approximate": c.has("approximate")},
    }.get(c.operator, {})
    return c.main([x], quant=None if c.has("samescale") else FIT, **options)


@family("LOGISTIC TANH", "f32", "mixed scalar wide tiny rank5", also="f16")
@family("LOGISTIC TANH", "qu8 qi8", "all all-narrow all-wide rank4")
@family("LOGISTIC TANH", "qi16", "all all-wide all-ties")
def logistic_or_tanh(c):
    reach = c.uniform(3, 6) / (2 if c.operator == "TANH" else 1)
    reach *= (
        (20 if c.kind == "f32" else 2.2) if c.has("wide") else 0.3 if c.has("narrow") else 0.01 if c.has("tiny") else 1
    )
    x = sweep(c, -reach * c.uniform(0.7, 1), reach)
    if c.has("ties"):
        x.quant = 2.0**-12, 0
    return layers.logistic_or_tanh(c, c.operator, x)


@family("EXP LOG SQRT RSQRT SIN COS", "f32", "mixed scalar wide")
@family("EXP LOG SQRT RSQRT", "qi8 qi16", "all")
@family("RSQRT", "qi8", "all-wide")
@family("SIN COS", "f16")
def transcendental(c):
    if c.operator in ("SIN", "COS", "EXP"):
        reach = c.uniform(60, 80) if c.has("wide") else c.uniform(2, 3) if c.operator == "EXP" else c.uniform(4, 8)
        return c.main([sweep(c, -reach, reach * c.uniform(0.6, 1))], quant=FIT)
    high = c.uniform(100, 400) if c.has("wide") else c.uniform(2, 12)
    x = sweep(c, high / 50, high)
    if c.has("wide") and c.kind == "f32":
        x.value = (10 ** c.rng.uniform(-20, 20, x.shape)).astype(np.float32)
    return c.main([x], quant=FIT)


@family("ABS", "f32", "mixed scalar", also="i16 i32")
@family("ABS", "qi8 qi16", "all all-samescale")
@family("NEG", "f32", "mixed scalar", also="i32 i64 f16")
@family("NEG", "qi8 qi16", "all")
@family("SQUARE", "f32", "mixed scalar")
@family("SIGN", "f32", also="f64 i32")
@family("LOGICAL_NOT", "bool", "mixed scalar")
@family("FLOOR CEIL ROUND", "f32", "mixed halves large")
@family("FLOOR ROUND", "f16")
def simple_unary(c):
    x = sweep(c, *((-limits(c.kind)[1], limits(c.kind)[1]) if c.kind[0] == "i" else ()))
    if c.operator == "SIGN":
        x.value.flat[::5] = 0
    if c.has("halves"):
        x.value = np.rint(x.value * 4) / 2
        x.value.flat[:2] = np.nextafter(np.float32([0.5, -0.5]), np.float32(0))
    if c.has("large"):
        x.value = (x.value * 2.0 ** c.rng.integers(16, 36, x.shape)).astype(np.float32)
    return c.main([x], quant=None if c.has("samescale") else FIT)


@family("REAL IMAG COMPLEX_ABS", "c64 c128")
def complex_part(c):
    return c.main([c.data(c.shape(size=100))], out="f32" if c.kind == "c64" else "f64")


CASTABLE = "f32 f16 f64 i8 u8 i16 u16 i32 u32 i64 bool c64".split()


@family("CAST", "f32 i32", " ".join(f"to-{kind}" for kind in CASTABLE))
@family("CAST", " ".join(kind for kind in CASTABLE if kind not in ("f32", "i32")), "to-f32 to-i32")
@family("CAST", "i64", "to-u8 to-bool")
@family("CAST", "qu8", "to-f32")
def cast(c):
    out, shape = c.words[1], c.shape(size=100)
    bounds = ()
    if c.kind[0] in "fc":  # Out-of-range float conversions are undefined, so stay inside.
        low, high = limits(out) if out[0] in "iu" else (-6000, 6000)
        bounds = max(low, -6000), min(high, 6000)
    elif out == "f16":
        bounds = -60000, 60000
    x = c.data(shape, *bounds)
    if out == "bool":
        x.value[c.rng.random(shape) < 0.5] = 0
    return c.main([x], out=out, inDataType=type_code(c.kind), outDataType=type_code(out))


@family("CAST", "f32", "through-bf16")
@family("CAST", "i4", "constant")
def cast_narrow(c):
    shape = c.shape(size=100)
    if c.kind == "i4":
        return c.op("MUL", [c.main([c.data(shape, const=True)], out="f32"), c.data(shape, kind="f32")])
    return c.main([c.main([c.data(shape)], out="bf16", shapes=[shape])], out="f32", shapes=[shape])


@family("BITCAST", "f32", "to-i32 to-u8")
@family("BITCAST", "i32", "to-u32 to-i16 to-i64")
@family("BITCAST", "u8", "to-i8 to-u32")
def bitcast(c):
    out = c.words[1]
    ratio = np.dtype(dtype(out)).itemsize // np.dtype(dtype(c.kind)).itemsize
    return c.main([c.data(c.shape(most=3, size=60) + [ratio] * (ratio > 1))], out=out)


def reduction_axes(c, rank):
    if c.has("spatial"):
        return [1, 2]
    if c.has("everything", "noaxes"):
        return list(range(rank)) if c.has("everything") else []
    axes = (
        [rank - 1] if c.has("last") else [0] if c.has("first", "empty") else c.order(rank)[: c.int(1, max(1, rank - 2))]
    )
    if c.has("repeated"):
        axes.append(axes[0] - rank)
    return [axis - rank for axis in axes] if c.has("negative") else axes


@family(
    "MEAN",
    "f32 qu8 qi8",
    """mixed spatial-keepdims spatial-dropdims spatial-channels67 last first everything
    negative repeated rank5 runtime""",
)
@family(
    "MEAN", "qu8 qi8", "spatial-keepdims-samescale spatial-dropdims-samescale last-samescale spatial-ties spatial-large"
)
@family("MEAN", "qi16", "mixed spatial-keepdims last-samescale", also="i32 i64")
@family("SUM", "f32 qi8", "mixed spatial last everything negative runtime", also="qu8 qi16 i32 i64")
@family("SUM", "f32", "noaxes empty repeated")
@family("SUM", "qu8 qi8", "last-samescale")
@family("REDUCE_MAX REDUCE_MIN", "f32 qi8", "mixed spatial last-negative everything runtime", also="qu8 qi16 i32 i64")
@family("REDUCE_PROD", "f32", "mixed last-negative runtime empty", also="qi8 qi16 i32 i64")
@family("REDUCE_ANY REDUCE_ALL", "bool", "mixed last-negative everything empty")
def reduction(c):
    shape = c.shape(least=3, size=400)
    if c.has("spatial"):
        side = (14, 19) if c.has("large") else (2, 4) if c.has("channels67") else (3, 7)
        shape = [c.int(1, 2), *([2, 4] if c.has("ties") else c.ints(*side, 2)), c.number("channels", c.int(9, 20))]
    axes = reduction_axes(c, len(shape))
    reduced = {axis % len(shape) for axis in axes}
    if c.operator == "REDUCE_PROD":
        shape = [min(n, 2 if len(reduced) > 1 else 4) if d in reduced else n for d, n in enumerate(shape)]
    x = c.data(shape, *((-30, 30) if c.operator == "REDUCE_PROD" else (-(10**6), 10**6)) if c.kind[0] == "i" else ())
    if c.kind == "bool" and x.value.size:
        rare = c.rng.random(shape) < 0.7 / np.prod([shape[d] for d in reduced])
        x.value = rare if c.operator == "REDUCE_ANY" else ~rare
    if c.operator == "SUM" and c.has("samescale"):
        x.value = quantize(x.real() / np.sqrt(2 * shape[-1]), c.kind, *x.quant)
    rescales = c.operator in ("MEAN", "SUM", "REDUCE_PROD") and not c.has("samescale")
    axes = c.operand(axes[0] if len(axes) == 1 and c.chance() else axes)
    return c.main([x, axes], quant=FIT if rescales else None, keepDims=c.flag("keepdims", "dropdims"))


@family("ARG_MAX ARG_MIN", "f32 qu8", "mixed last negative-index64 runtime repeats", also="qi8 i32 bool")
def arg_extremum(c):
    x = c.data(c.shape(least=2))
    if c.has("repeats"):
        x.value = c.rng.choice(x.value.ravel()[:3], x.shape)
    out = c.pick("i32", "i64")
    return c.main([x, c.operand([c.axis(len(x.shape))[1]])], out=out, outputType=type_code(out))


@family("CUMSUM", "f32", "plain exclusive reverse exclusive-reverse-negative", also="i32 i64")
def cumsum(c):
    x = c.data(c.shape(), *((-(10**6), 10**6) if c.kind[0] == "i" else ()))
    return c.main([x, c.const(c.axis(len(x.shape))[1])], exclusive=c.has("exclusive"), reverse=c.has("reverse"))


@family("SEGMENT_SUM", "f32", "mixed runtime", also="i32")
@family(
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
    "f32 i32",
    "mixed gaps-runtime",
)
def segment(c):
    rows, count = c.int(6, 10), c.int(3, 4)
    x = c.data([rows, *c.ints(2, 5, c.int(0, 2))], *((-7, 7) if c.kind == "i32" else ()))
    ids = c.rng.permutation(np.append(np.arange(count), c.rng.integers(0, count, rows - count)))
    if c.operator == "SEGMENT_SUM":
        return c.main([x, c.operand(np.sort(ids))])
    if c.has("gaps"):  # A dropped row and a segment that nothing lands in.
        ids[0], count = -1, count + 1
    return c.main([x, c.operand(ids), c.operand(count)])


@family("TOPK_V2", "f32 qu8", "mixed one whole repeats runtime", also="qi8 qi16 i32 i64")
@family("TOPK_V2", "f32", "indices16")
def top_k(c):
    x = c.data(c.shape(most=3))
    require(x.shape[-1] > 3, "rows too short")
    if c.has("repeats"):
        x.value = c.rng.choice(x.value.ravel()[:4], x.shape)
    k = 1 if c.has("one") else x.shape[-1] if c.has("whole") else c.int(2, x.shape[-1] - 1)
    return c.main([x, c.operand(k)], out=[c.kind, "i16" if c.has("indices16") else "i32"])


@family("BUCKETIZE", "f32", also="f64 i32 i64")
def bucketize(c):
    boundaries = sorted(float(n) for n in c.rng.choice(np.arange(-8, 8), c.int(3, 7), replace=False))
    x = c.data(c.shape(size=100), -10, 10)
    x.value.flat[:3] = boundaries[:3]
    return c.main([x], out="i32", boundaries=boundaries)


@family("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", "f32", "seeded seeded-runtime")
def random_values(c):
    return c.main([c.operand(c.shape(size=100))], out="f32", seed=c.int(1, 2**31), seed2=c.int(1, 2**31))


@family("MULTINOMIAL", "i32 i64", "seeded")
def multinomial(c):
    logits = c.data([c.int(1, 3), c.int(3, 9)], -1.5, 1.5, kind="f32")
    return c.main([logits, c.const(c.int(9, 30))], out=c.kind, seed=c.int(1, 2**31), seed2=c.int(1, 2**31))
