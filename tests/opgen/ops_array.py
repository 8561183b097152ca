"""Operators that move, index or describe data."""

import math

import numpy as np

from litert_support.model import type_code

from . import layers
from .case import family, require

INTEGERS = "qu8 qi8 qi16 i32 i64"


@family(
    "RESHAPE",
    "f32",
    "mixed inferred runtime runtime-inferred option toscalar empty rank6 anybatch",
    also=f"{INTEGERS} bool str f16 f64 c64",
)
def reshape(c):
    x = c.data([1, 1] if c.has("toscalar") else c.shape(least=2, size=100))
    dims = [x.shape[d] for d in c.order(len(x.shape))]
    shape = [] if c.has("toscalar") else [dims[0] * dims[1], *dims[2:]] + [1] * c.int(0, 1)
    if c.has("anybatch"):
        shape = [-1, math.prod(x.shape[1:])]
    if c.has("inferred"):
        shape[c.int(0, len(shape) - 1)] = -1
    return c.main([x], newShape=shape) if c.has("option") else c.main([x, c.operand(shape)])


@family("SQUEEZE", "f32", "every listed negative", also="qu8 qi8 qi16 i32 bool str")
def squeeze(c):
    shape = c.shape(most=3, size=60)
    for _ in range(2):
        shape.insert(c.int(0, len(shape)), 1)
    one = c.pick(*[d for d, n in enumerate(shape) if n == 1])
    return c.main([c.data(shape)], squeezeDims=[] if c.has("every") else [one - len(shape) * c.has("negative")])


@family("EXPAND_DIMS", "f32", "mixed negative runtime scalar", also="qu8 qi8 qi16 i32 bool str")
def expand_dims(c):
    x = c.data(c.shape(size=60))
    return c.main([x, c.operand(c.axis(len(x.shape) + 1)[1])])


@family("SHAPE", "f32", "mixed out64 scalar empty anybatch", also="qi8 str")
@family("RANK", "f32", "mixed scalar", also="qi8")
@family("ZEROS_LIKE", "f32", also="i32 i64")
def describe(c):
    c.may_be_constant = True
    x, out = c.data(c.shape(size=40)), "i64" if c.has("out64") else "i32"
    if c.operator == "ZEROS_LIKE":
        return c.main([x])
    y = c.main([x], out=out, **({"outType": type_code(out)} if c.operator == "SHAPE" else {}))
    y.free_dims = ()
    return y


@family(
    "TRANSPOSE", "f32 qi8", "mixed rank2 rank3 rank5 rank6 tonchw tonhwc runtime", also="qu8 qi16 i32 i64 bool f16 c64"
)
@family("TRANSPOSE", "f32", "rank1 negative empty")
def transpose(c):
    x = c.data(c.shape(4 if c.has("tonchw", "tonhwc") else None, least=3))
    rank = len(x.shape)
    order = [0, 3, 1, 2] if c.has("tonchw") else [0, 2, 3, 1] if c.has("tonhwc") else c.order(rank)
    require(rank == 1 or order != sorted(order), "identity permutation")
    return c.main([x, c.operand([d - rank * c.has("negative") for d in order])])


@family(
    "CONCATENATION",
    "f32 qu8 qi8",
    "mixed axis0 last negative inputs1 inputs6 rank5 emptypart",
    also="qi16 i32 i64 u32 bool f16",
)
@family("CONCATENATION", "qu8", "rescaled last-rescaled ties-rescaled")
def concatenation(c):
    shape = c.shape(least=2, size=200 if c.has("rescaled") else 60)
    axis, spelled = c.axis(len(shape))
    parts = []
    for index in range(c.number("inputs", c.int(2, 3))):
        shape[axis] = 0 if c.has("emptypart") and index == 1 else c.int(1, 5)
        parts.append(c.like(parts[0], shape) if parts and not c.has("rescaled") else c.data(shape))
    if not c.has("rescaled"):
        return c.main(parts, axis=spelled)
    low, high = min(t.real().min() for t in parts), max(t.real().max() for t in parts)
    quant = (2 * max(t.quant[0] for t in parts), c.int(100, 156)) if c.has("ties") else c.quant("qu8", low, high)
    return c.main(parts, quant=quant, axis=spelled)


@family("PACK", "f32", "mixed axis0 last negative scalar inputs1", also=f"{INTEGERS} u32")
def pack(c):
    first = c.data(c.shape(most=3, size=50))
    parts = [first] + [c.like(first) for _ in range(c.number("inputs", c.int(2, 4)) - 1)]
    return c.main(parts, valuesCount=len(parts), axis=c.axis(len(first.shape) + 1)[1])


@family("UNPACK", "f32", "mixed axis0 last negative rank1", also="qu8 qi8 qi16 i32 bool f16")
def unpack(c):
    shape = c.shape(least=2, size=100)
    axis, spelled = c.axis(len(shape))
    shape[axis] = c.int(2, 4)
    return c.main([c.data(shape)], count=shape[axis], num=shape[axis], axis=spelled)


@family("SPLIT SPLIT_V", "f32", "mixed axis0 last negative runtime", also=INTEGERS)
@family("SPLIT_V", "f32", "inferred emptypart")
def split(c):
    shape, count = c.shape(least=2, size=60), c.int(2, 3)
    axis, spelled = c.axis(len(shape))
    sizes = [c.int(1, 4)] * count if c.operator == "SPLIT" else c.ints(1, 4, count)
    if c.has("emptypart"):
        sizes[c.int(0, count - 1)] = 0
    shape[axis] = sum(sizes)
    if c.has("inferred"):
        sizes[c.int(0, count - 1)] = -1
    x = c.data(shape)
    inputs = [c.operand(spelled), x] if c.operator == "SPLIT" else [x, c.operand(sizes), c.operand(spelled)]
    return c.main(inputs, out=c.kind, count=count, numSplits=count)


@family("PAD", "f32 qu8 qi8", "mixed spatial channel rank5 runtime", also="qi16 i32 i64 bool f16")
@family("PAD", "f32", "index64 rank1 empty")
@family("PADV2", "f32 qi8", "mixed spatial runtime", also="qu8 qi16 i32 i64 bool f16")
def pad(c):
    x = c.data(c.shape(4 if c.has("spatial", "channel") else None, least=2, size=80))
    amounts = c.rng.integers(0, 3 if len(x.shape) < 4 or c.has("spatial", "channel") else 2, (len(x.shape), 2))
    amounts[[0, 3] if c.has("spatial") else [0, 1, 2] if c.has("channel") else []] = 0
    require(amounts.any(), "nothing padded")
    filler = [c.like(x, c.pick([], [1]), const=c.chance())] if c.operator == "PADV2" else []
    return c.main([x, c.operand(amounts), *filler])


@family(
    "MIRROR_PAD",
    "f32",
    "reflect symmetric reflect-widest symmetric-widest reflect-runtime symmetric-index64",
    also=INTEGERS,
)
def mirror_pad(c):
    x, symmetric = c.data(c.shape(most=2 if c.has("widest") else 4, size=50)), c.has("symmetric")
    amounts = [[n - 1 + symmetric] * 2 if c.has("widest") else c.ints(0, min(n - 1, 2), 2) for n in x.shape]
    require(np.any(amounts), "nothing padded")
    return c.main([x, c.operand(amounts)], mode=int(symmetric))


@family("SLICE", "f32", "mixed toend runtime index64 rank1 rank5 empty", also=f"{INTEGERS} u32 bool str f16 f64 c64")
def slice_operator(c):
    shape = [n + (n == 0) * 3 for n in c.shape(least=2)]
    begin = [c.int(0, n // 2) for n in shape]
    size = [
        -1 if c.has("toend") and c.chance(0.7) else c.int((n - b + 1) // 2, n - b)
        for n, b in zip(shape, begin, strict=True)
    ]
    if c.has("empty"):
        size[0] = 0
    return c.main([c.data(shape), c.operand(begin), c.operand(size)])


@family(
    "STRIDED_SLICE",
    "f32 qi8",
    "mixed backwards masks shrink negative rank5",
    also="qu8 qi16 i32 i64 u32 bool str f16 c64",
)
@family(
    "STRIDED_SLICE",
    "f32",
    """backwards-masks ellipsis newaxis ellipsis-newaxis-shrink shrink-negative shrink-rank1 offset
    overshoot backwards-overshoot runtime short empty""",
)
def strided_slice(c):
    shape = [n + (n == 0) * 3 for n in c.shape(least=3, most=3 if c.has("newaxis") else 4, size=400)]
    specs = []  # (begin, end, stride, names of the masks set)
    for n in shape:
        begin, end, stride = c.int(0, n // 3), c.int(n - n // 3, n), c.pick(1, 1, 2, 3) if n > 3 else 1
        if c.has("overshoot"):
            begin, end = c.pick(begin, -n - 3), n + c.int(1, 50)
        if c.has("backwards") and c.chance(0.8):
            begin, end, stride = end - 1, begin - 1 if begin > 0 else -n - c.int(1, 2), -stride
        if c.has("negative"):
            begin, end = begin - n, end - n if end < n else end
        masks = [name for name in ("beginMask", "endMask") if c.has("masks") and c.chance()]
        if masks:  # A masked bound must be ignored, so make it a misleading one.
            begin, end = n // 2 if "beginMask" in masks else begin, n // 2 if "endMask" in masks else end
        specs.append((begin, end - begin if c.has("offset") else end, stride, masks))
    if c.has("shrink"):
        index = c.int(0, shape[-1] - 1) - shape[-1] * c.has("negative")
        specs[-1] = index, index + 1, 1, ["shrinkAxisMask"]
    if c.has("ellipsis"):
        start = c.int(0, len(specs) - 3)
        specs[start : start + 2] = [(0, 0, 1, ["ellipsisMask"])]
    if c.has("newaxis"):
        specs.insert(c.int(0, len(specs)), (0, 0, 1, ["newAxisMask"]))
    if c.has("short"):
        specs.pop()
    if c.has("empty"):
        specs[0] = 2, 1, 1, []
    options = {
        name: sum(1 << i for i, spec in enumerate(specs) if name in spec[3])
        for name in ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask")
    }
    return c.main(
        [c.data(shape), *[c.operand([spec[i] for spec in specs]) for i in range(3)]], offset=c.has("offset"), **options
    )


@family("TILE", "f32", "mixed runtime index64 rank5 empty", also=f"{INTEGERS} bool str f16")
def tile(c):
    x = c.data(c.shape(size=30))
    multiples = [c.pick(1, 1, 2) for _ in x.shape]
    multiples[c.int(0, len(x.shape) - 1)] = c.int(2, 3)
    return c.main([x, c.operand(multiples)])


@family("BROADCAST_TO", "f32", "mixed runtime index64 rank6", also=f"{INTEGERS} u32 bool f16 c64")
def broadcast_to(c):
    shape = c.shape(least=3, size=150)
    one = c.int(1, len(shape) - 1)
    return c.main([c.data([1 if d == one else n for d, n in enumerate(shape)][c.int(0, 1) :]), c.operand(shape)])


@family("BROADCAST_ARGS", "i32 i64")
def broadcast_args(c):
    shape = c.ints(2, 9, c.int(3, 5))
    sides = c.ints(0, 2, len(shape))
    a, b = ([1 if side == which else n for n, side in zip(shape, sides, strict=True)] for which in (0, 1))
    return c.main([c.tensor(c.kind, a), c.tensor(c.kind, b[c.int(0, 2) :])])


@family("FILL", "f32", "mixed runtime index64 scalar", also="qi8 qi16 i32 i64 bool str f16")
def fill(c):
    c.may_be_constant = True
    return c.main([c.operand(c.shape(size=40)), c.data([], const=c.kind == "str")], out=c.kind)


@family("RANGE", "f32 i32", "up down-runtime", also="i64")
def range_operator(c):
    start, step = (c.uniform(-5, 5), c.uniform(0.1, 2)) if c.kind == "f32" else (c.int(-50, 50), c.int(2, 7))
    step *= -1 if c.has("down") else 1
    limit = start + step * c.int(5, 30) + (step / 2 if c.kind == "f32" else c.int(0, 1))
    return c.main([c.operand(value, c.kind) for value in (start, limit, step)])


@family("REVERSE_V2", "f32", "mixed last negative twoaxes", also=f"{INTEGERS} bool f16")
def reverse(c):
    x = c.data(c.shape(least=3, size=100))
    first = c.int(0, len(x.shape) - 2)
    return c.main([x, c.const([first, first + 1] if c.has("twoaxes") else [c.axis(len(x.shape))[1]])])


@family("REVERSE_SEQUENCE", "f32", "batchfirst timefirst index64", also="qu8 qi16 i32 i64")
def reverse_sequence(c):
    x = c.data(c.shape(least=3, size=150))
    batch, time = sorted(c.order(len(x.shape))[:2], reverse=c.has("timefirst"))
    lengths = c.tensor(
        "i64" if c.has("index64") else "i32", [x.shape[time], *c.ints(0, x.shape[time], x.shape[batch] - 1)]
    )
    return c.main([x, lengths], seqDim=time, batchDim=batch)


@family("SPACE_TO_DEPTH DEPTH_TO_SPACE", "f32 qi8", "block2 block3", also="qu8 i32 i64")
def space_depth(c):
    block, size, depth = c.number("block"), c.ints(2, 3, 2), c.pick(1, 2, 3, 5)
    shape = [*[n * block for n in size], depth] if c.operator == "SPACE_TO_DEPTH" else [*size, depth * block * block]
    return c.main([c.data([c.int(1, 2), *shape])], blockSize=block)


@family("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "f32", "mixed rank3 runtime flush", also=INTEGERS)
def space_batch(c):
    block = [c.int(2, 3), c.int(1, 3)][: c.number("rank", 4) - 2]
    cells = c.ints(2, 3, len(block))
    edges = [[0, 0] if c.has("flush") else c.ints(0, b - 1, 2) for b in block]
    if c.operator == "SPACE_TO_BATCH_ND":
        shape = [c.int(1, 2), *[n * b - sum(edge) for n, b, edge in zip(cells, block, edges, strict=True)]]
    else:
        shape = [c.int(1, 2) * math.prod(block), *cells]
    return c.main([c.data([*shape, c.int(1, 4)]), c.operand(block), c.operand(edges)])


def index_kind(c):
    return "i64" if c.has("index64") else "i16" if c.has("index16") else "i32"


@family(
    "GATHER",
    "f32",
    "mixed axis0 last negative index64 index16 scalarindex batchdims1 batchdims2 noindices-empty",
    also=f"{INTEGERS} bool f16",
)
@family("GATHER", "str", "rank1")
@family("GATHER", "qi8", "constant-axis0 batchdims1")
def gather(c):
    batch = c.number("batchdims", 0)
    shape = [n or 3 for n in c.shape(least=max(2, batch + 1), most=3, size=100)]
    axis, spelled = (c.int(batch, len(shape) - 1),) * 2 if batch else c.axis(len(shape))
    picks = [0] if c.has("noindices") else [] if c.has("scalarindex") else shape[:batch] + c.ints(2, 4, c.int(1, 2))
    x = c.data(shape, const=c.has("constant"))
    return c.main([x, c.data(picks, 0, shape[axis] - 1, index_kind(c))], axis=spelled, batchDims=batch)


def coordinates(c, shape, count, unique=False):
    flat = c.rng.choice(math.prod(shape), count, replace=not unique)
    return np.stack(np.unravel_index(flat, shape), -1)


@family("GATHER_ND", "f32", "slices elements index64 index16", also=f"{INTEGERS} bool str f16")
def gather_nd(c):
    x = c.data(c.shape(least=2, most=3, size=100))
    depth = len(x.shape) if c.has("elements") else c.int(1, len(x.shape) - 1)
    return c.main([x, c.tensor(index_kind(c), coordinates(c, x.shape[:depth], c.ints(2, 4, c.int(1, 2))))])


@family("SCATTER_ND", "f32", "slices elements repeats runtime", also="u8 i8 i32 i64 bool")
@family("SCATTER_ND", "i32", "repeats")
def scatter_nd(c):
    shape = c.ints(4, 6, c.int(2, 3))
    depth = len(shape) if c.has("elements") else c.int(1, len(shape) - 1)
    where = coordinates(c, shape[:depth], 4, unique=True)
    if c.has("repeats"):
        where[2:] = where[0]
    updates = c.data([4, *shape[depth:]], *((-(10**6), 10**6) if c.kind == "i32" else ()))
    return c.main([c.tensor("i32", where), updates, c.operand(shape)], out=c.kind)


@family("SPARSE_TO_DENSE", "f32", "rank3 rank1 onevalue-rank2 index64-rank2 runtime-rank4", also="u8 i8 i32 i64")
def sparse_to_dense(c):
    shape = [c.int(9, 20)] if c.has("rank1") else c.ints(3, 4, c.number("rank"))
    where = np.unique(coordinates(c, shape, c.int(3, 7), unique=True), axis=0)
    indices = c.tensor(index_kind(c), where[:, 0] if c.has("rank1") else where)
    values = c.data([] if c.has("onevalue") else [len(where)])
    return c.main([indices, c.operand(shape), values, c.data([])], out=c.kind, validateIndices=c.chance())


@family("DYNAMIC_UPDATE_SLICE", "f32", "mixed clamped index64 whole", also="qi8 qi16 i32 i64 bool f16")
def dynamic_update_slice(c):
    x = c.data(c.shape(least=2, size=120))
    size = [n if c.has("whole") else c.int(1, n - 1) for n in x.shape]
    start = [c.pick(-2, n + 1) if c.has("clamped") else c.int(0, n - s) for n, s in zip(x.shape, size, strict=True)]
    return c.main([x, c.like(x, size), c.tensor(index_kind(c), start)])


@family("ONE_HOT", "f32", "last axis0 axis1 index64 runtime", also="i32 i64 i8 u8 bool")
def one_hot(c):
    depth = c.int(3, 7)
    indices = c.data(c.ints(2, 4, 2), -1, depth, index_kind(c))
    on, off = c.data([]), c.data([])
    return c.main(
        [indices, c.tensor("i32", depth, const=not c.has("runtime"), sets_shape=c.has("runtime")), on, off],
        out=c.kind,
        axis=c.number("axis", -1),
    )


@family("WHERE", "bool", "mixed rank1 none-empty", also="f32 i32 i64 i8 u8 u32")
def where(c):
    x = c.data([n or 3 for n in c.shape(least=2, size=40)])
    x.value[c.rng.random(x.shape) < (1 if c.has("none") else 0.4)] = 0
    return c.main([x], out="i64", ragged=True)


@family("UNIQUE", "f32", "mixed out64", also="u8 i8 i16 i32 i64")
def unique(c):
    x, out = c.data([c.int(20, 40)]), "i64" if c.has("out64") else "i32"
    x.value = c.rng.choice(x.value[:9], x.shape)
    return c.main([x], out=[c.kind, out], ragged=True, idxOutType=type_code(out))


@family("MATRIX_DIAG MATRIX_SET_DIAG", "f32", "single batched", also="u8 i8 i32 i64")
def diagonal(c):
    batch, size = c.ints(2, 3, c.int(1, 2)) if c.has("batched") else [], c.ints(3, 6, 2)
    matrix = [c.data(batch + size)] if c.operator == "MATRIX_SET_DIAG" else []
    return c.main([*matrix, c.data([*batch, min(size)])])


@family("DILATE", "f32", "mixed runtime", also="i8 u8 i16 i32 i64")
def dilate(c):
    x = c.data(c.shape(most=3, size=30))
    return c.main([x, c.operand(c.ints(1, 3, len(x.shape) - 1) + [c.int(2, 3)]), c.data([], const=c.chance())])


@family("EMBEDDING_LOOKUP", "f32", "rank2 rank3", also="qi8 qu8 i32")
@family("EMBEDDING_LOOKUP", "hybrid", "pertensor perchannel int4-pertensor int4-perchannel")
def embedding_lookup(c):
    shape = [c.int(5, 12), *[2 * n for n in c.ints(2, 5, c.number("rank", 2) - 1)]]
    ids = c.data([c.int(3, 8)], 0, shape[0] - 1, "i32")
    if c.kind != "hybrid":
        return c.main([ids, c.data(shape, const=True)], out=c.kind)
    table = layers.symmetric(
        c, c.rng.normal(0, 1, shape), "qi4" if c.has("int4") else "qi8", 0 if c.has("perchannel") else None
    )
    return c.main([ids, table], out="f32")


@family("EMBEDDING_LOOKUP_SPARSE", "f32", "combiner0 combiner1 combiner2")
def embedding_lookup_sparse(c):
    dense_shape, count, rows = [c.int(3, 4), c.int(3, 5)], c.int(5, 8), c.int(5, 9)
    where = np.unique(coordinates(c, dense_shape, count, unique=True), axis=0)
    inputs = [
        c.data([count], 0, rows - 1, "i32"),
        c.tensor("i32", where),
        c.tensor("i32", dense_shape),
        c.data([count], 0.3, 2),
        c.data([rows, *c.ints(2, 5, c.int(1, 2))], const=True),
    ]
    return c.main(inputs, out="f32", ragged=True, combiner=c.number("combiner"))


@family("HASHTABLE_LOOKUP", "f32", also="i32 str")
def hashtable_lookup(c):
    keys = np.sort(c.rng.choice(100, c.int(4, 8), replace=False)) - 20
    wanted = c.rng.permutation(np.append(c.rng.choice(keys, 5), [-99, 500]))
    values = c.data([len(keys)] + [c.int(2, 5)] * (c.kind != "str"), const=True)
    return c.main([c.tensor("i32", wanted), c.const(keys), values], out=[c.kind, "u8"])


@family("LSH_PROJECTION", "i32", "sparse dense dense-weighted")
def lsh_projection(c):
    seeds, rows = c.data([c.int(3, 6), c.int(3, 5)], 0, 1, "f32", const=True), c.int(3, 6)
    inputs = [seeds, c.data([rows, c.int(1, 3)])] + ([c.data([rows], 0.1, 1, "f32")] if c.has("weighted") else [])
    return c.main(inputs, out="i32", type=1 if c.has("sparse") else 2)


@family("SKIP_GRAM", "str", "pairs skips everylength")
def skip_gram(c):
    sentence = b" ".join(bytes(c.ints(97, 122, c.int(1, 6))) for _ in range(c.int(5, 8)))
    return c.main(
        [c.tensor("str", [sentence])],
        ragged=True,
        ngramSize=2 if c.has("pairs") else 3,
        maxSkipSize=0 if c.has("pairs") else c.int(1, 2),
        includeAllNgrams=c.has("everylength"),
    )
