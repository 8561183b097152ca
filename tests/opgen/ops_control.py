"""Control flow, resources and the StableHLO operators."""

from dataclasses import replace

import numpy as np

from litert_support.model import dtype, type_code

from . import layers
from .case import RELU, family


def call(c, name, inputs, results, /, **options):
    """Adds an operator that runs subgraphs; its outputs are typed like `results`."""
    return c.op(
        name,
        inputs,
        out=[t.kind for t in results],
        quant=[t.quant for t in results],
        shapes=[t.shape for t in results],
        **options,
    )


def small(c, shape, const=False):
    """Values that survive a few additions and products."""
    return c.data(shape, *((-9, 9) if c.kind[0] in "iu" else (-1.5, 1.5)), const=const)


def branch(c, name, a, b):
    with c.subgraph(a, b) as (index, (x, y), results):
        results.append(c.op(name, [x, y], quant=c.quant(a.kind, -4, 4) if a.quant else None))
    return index, results


@family("IF", "f32", "then else computed nested passthrough then-growing else-growing", also="i32 qi8")
def if_operator(c):
    shape = c.shape(size=60)
    a, b = small(c, shape), small(c, shape)
    if c.has("computed"):
        total = c.op("REDUCE_MAX", [a, c.const(range(len(shape)))])
        condition = c.op("GREATER", [total, c.op("REDUCE_MAX", [b, c.const(range(len(shape)))])], out="bool")
    else:
        condition = c.tensor("bool", c.pick(not c.has("else"), [not c.has("else")]))
    other, results = branch(c, "MUL", a, b)
    if c.has("nested", "passthrough", "growing"):
        with c.subgraph(a, b) as (then, (x, y), outputs):
            if c.has("nested"):
                inner = {"thenSubgraphIndex": branch(c, "ADD", x, y)[0], "elseSubgraphIndex": branch(c, "SUB", x, y)[0]}
                outputs += call(c, "IF", [c.const(c.chance(), "bool"), x, y], results, **inner)
            else:
                outputs.append(y if c.has("passthrough") else c.op("CONCATENATION", [x, y], axis=0))
    else:
        then, _ = branch(c, "ADD", a, b)
    return call(
        c, "IF", [condition, a, b], results, ragged=c.has("growing"), thenSubgraphIndex=then, elseSubgraphIndex=other
    )


def loop(c, trips, carried, step, ragged=False):
    """Runs `step` on the carried tensors `trips` times; returns the counter and the final tensors."""
    inputs = [c.const(0), trips, *carried]
    with c.subgraph(*inputs) as (condition, (counter, limit, *_), results):
        results.append(c.op("LESS", [counter, limit], out="bool"))
    with c.subgraph(*inputs) as (body, (counter, limit, *values), results):
        results += [c.op("ADD", [counter, c.const(1)]), limit, *step(counter, *values)]
    counter, _, *values = call(
        c, "WHILE", inputs, inputs, ragged=ragged, condSubgraphIndex=condition, bodySubgraphIndex=body
    )
    return [counter, *values]


@family("WHILE", "f32 i32", "accumulate never swap growing nested")
@family("WHILE", "f32", "recurrent scan")
@family("WHILE", "qi8", "accumulate")
def while_operator(c):
    count, shape = 0 if c.has("never") else c.int(3, 5), [c.int(2, 4), c.int(3, 9)]
    trips = c.tensor("i32", count)
    a = c.data(shape, -6, 6) if c.kind == "qi8" else small(c, shape)
    b = c.data(shape, -0.4, 0.4) if c.kind == "qi8" else small(c, shape)

    def accumulate(_, x, y):
        return [c.op("ADD", [x, y]), y]

    if c.has("swap"):
        return loop(c, trips, [a, b], lambda _, x, y: [y, c.op("SUB", [x, y])])
    if c.has("growing"):
        growing = replace(a, free_dims=(0,))
        outputs = loop(
            c, trips, [growing, b], lambda _, x, y: [c.op("CONCATENATION", [x, y], axis=0, ragged=True), y], True
        )
        c.graph.nodes[-1].inputs[2] = a
        return outputs
    if c.has("nested"):
        return loop(c, trips, [a, b], lambda i, x, y: loop(c, i, [x, y], accumulate)[1:])
    if c.has("recurrent"):
        return loop(
            c, trips, [a, b], lambda _, x, y: [c.op("TANH", [c.op("ADD", [layers.dense(c, x, shape[1]), y])]), y]
        )
    if c.has("scan"):

        def step(i, table, row):
            row = c.op("ADD", [row, c.op("GATHER", [table, c.op("RESHAPE", [i, c.const([1])])])])
            return [c.op("DYNAMIC_UPDATE_SLICE", [table, row, c.op("PACK", [i, c.const(0)], valuesCount=2)]), row]

        return loop(c, trips, [small(c, [count, shape[1]]), small(c, [1, shape[1]])], step) + [a, b]
    return loop(c, trips, [a, b], accumulate)


def effect(c, name, inputs, **options):
    c.op(name, inputs, out=[], shapes=[], **options)


def variable(c, name):
    return c.op("VAR_HANDLE", [], out="resource", shapes=[[]], container="", sharedName=name)


def read(c, handle, example):
    return call(c, "READ_VARIABLE", [handle], [example])[0]


@family("ASSIGN_VARIABLE", "f32", "overwrite", also="qi8 i32")
@family("READ_VARIABLE", "f32", "roundtrip", also="qi8 qi16 i32 i64 bool")
@family("VAR_HANDLE", "f32", "twonames samename")
def variables(c):
    a, handle = c.data(c.shape(size=60)), variable(c, "first")
    effect(c, "ASSIGN_VARIABLE", [handle, a])
    before = read(c, handle, a)
    if c.has("roundtrip"):
        return before
    other = handle if c.has("overwrite") else variable(c, "second" if c.has("twonames") else "first")
    effect(c, "ASSIGN_VARIABLE", [other, c.like(a)])
    return before, read(c, handle, a), read(c, other, a)


@family("CALL_ONCE", "f32 qi8", "streaming")
@family("CALL_ONCE", "f32 i32", "accumulate")
def call_once(c):
    x = small(c, [1, c.int(2, 3), c.int(3, 9)])
    start = c.like(x, const=True) if x.quant else small(c, x.shape, const=True)
    with c.subgraph() as (setup, _, _):
        effect(c, "ASSIGN_VARIABLE", [variable(c, "state"), start])
    effect(c, "CALL_ONCE", [], initSubgraphIndex=setup)
    handle = variable(c, "state")
    old = read(c, handle, start)
    if c.has("streaming"):
        joined = c.op("CONCATENATION", [old, x], axis=1)
        new = c.op("SLICE", [joined, c.const([0, 1, 0]), c.const(x.shape)])
    else:
        joined = new = c.op("ADD", [old, x])
    effect(c, "ASSIGN_VARIABLE", [handle, new])
    return joined, read(c, handle, start)


@family("HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE", "i64 str", "keys")
def hashtable(c):
    """Each operator's case stresses that operator: two tables, misses, a second import, the size."""
    value_kind = "str" if c.kind == "i64" else "i64"

    def handle(number):
        return c.op(
            "HASHTABLE",
            [],
            out="resource",
            shapes=[[1]],
            tableId=number,
            keyDtype=type_code(c.kind),
            valueDtype=type_code(value_kind),
        )

    keys = np.unique(c.data([14], const=True).value)
    known, tables = c.rng.permutation(keys)[2:], range(1, 3 if c.operator == "HASHTABLE" else 2)
    with c.subgraph() as (setup, _, _):
        for number in list(tables) * (2 if c.operator == "HASHTABLE_IMPORT" else 1):
            values = c.data(known.shape, kind=value_kind, const=True)
            effect(c, "HASHTABLE_IMPORT", [handle(number), c.const(known, c.kind), values])
    effect(c, "CALL_ONCE", [], initSubgraphIndex=setup)
    wanted = c.tensor(c.kind, np.resize(c.rng.permutation(keys), [3, 5]))
    fallback = c.data([1], kind=value_kind, const=True)
    outputs = [
        c.op("HASHTABLE_FIND", [handle(n), wanted, fallback], out=value_kind, shapes=[wanted.shape]) for n in tables
    ]
    if c.operator == "HASHTABLE_SIZE":
        outputs.append(c.op("HASHTABLE_SIZE", [handle(1)], out="i64", shapes=[[1]]))
    return outputs


@family("STABLEHLO_COMPOSITE", "f32", "rmsnorm twooutputs nested layer")
@family("STABLEHLO_COMPOSITE", "qi8", "layer")
def composite(c):
    def wrap(name, inputs, body):
        with c.subgraph(*inputs) as (index, parameters, results):
            results += body(*parameters)
        return call(
            c,
            c.operator,
            inputs,
            results,
            name=f"example.{name}",
            decompositionSubgraphIndex=index,
            version=1,
            compositeAttributes=[0, 0, 1, 0, 0, 36, 1],
        )  # An empty FlexBuffers map.

    def rms_norm(x):
        mean = c.op("MEAN", [c.op("MUL", [x, x]), c.const([-1])], keepDims=True)
        return [c.op("MUL", [x, c.op("RSQRT", [c.op("ADD", [mean, c.const(1e-5, "f32")])])])]

    x = c.data(c.shape(least=2, most=3, size=100))
    if c.has("twooutputs"):
        return wrap("butterfly", [x, c.like(x)], lambda a, b: [c.op("ADD", [a, b]), c.op("SUB", [a, b])])
    if c.has("nested"):
        return wrap("residual", [x], lambda a: [c.op("ADD", [a, *wrap("norm", [a], rms_norm)])])
    if c.has("rmsnorm"):
        return wrap("norm", [x], rms_norm)
    return wrap("dense", [x], lambda a: [layers.dense(c, a, c.int(5, 9), RELU)])


@family("STABLEHLO_CASE", "f32", "index0 index1 index9", also="i32")
def case_operator(c):
    shape = c.shape(size=60)
    a, b = small(c, shape), small(c, shape)
    branches = [branch(c, name, a, b) for name in ("ADD", "MUL", "SUB")]
    return call(
        c,
        c.operator,
        [c.tensor("i32", c.number("index")), a, b],
        branches[0][1],
        branchSubgraphIndices=[index for index, _ in branches],
    )


@family("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", "f32", also="f16 i8 i32 i64")
@family("STABLEHLO_AND", "bool", also="i8 i16 i32")
@family("STABLEHLO_SHIFT_LEFT", "i32", also="i8 i16")
def stablehlo_binary(c):
    shape = c.shape(size=100)
    if c.operator == "STABLEHLO_SHIFT_LEFT":
        spare = 4 * np.dtype(dtype(c.kind)).itemsize - 1
        return c.main([c.data(shape, 0, 2**spare), c.data(shape, 0, spare)])
    return c.main([c.data(shape) if c.operator == "STABLEHLO_AND" else small(c, shape) for _ in range(2)])


@family("STABLEHLO_PAD", "f32", "edges interior negative", also="i8 i32")
def stablehlo_pad(c):
    x = c.data(c.ints(3, 5, c.int(2, 3)))
    low, high = (c.ints(-1 if c.has("negative") else 0, 2, len(x.shape)) for _ in range(2))
    if c.has("negative"):
        low[-1] = -1
    interior = c.ints(0, 1, len(x.shape) - 1) + [1] if c.has("interior") else [0] * len(x.shape)
    return c.main([x, c.data([])], edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=interior)


def combiner(c, name):
    """A subgraph applying one StableHLO operator to two scalars; None keeps the second."""
    scalar = c.const(0, c.kind)
    with c.subgraph(scalar, scalar) as (index, (a, b), results):
        results.append(c.op(name, [a, b], shapes=[[]]) if name else b)
    return index


COMBINERS = {
    "add": "STABLEHLO_ADD",
    "multiply": "STABLEHLO_MULTIPLY",
    "max": "STABLEHLO_MAXIMUM",
    "min": "STABLEHLO_MINIMUM",
    "replace": None,
}


@family("STABLEHLO_REDUCE_WINDOW", "f32", "add multiply max min add-padded max-dilated", also="i8 i32")
@family("REDUCE_WINDOW", "f32", "add multiply max min max-dilated", also="i8 i32 i64")
def reduce_window(c):
    rank, function = c.int(2, 3), c.words[0]
    window, strides = c.ints(1, 2, rank - 1) + [c.int(2, 3)], c.ints(1, 2, rank)
    dilations = c.ints(1, 2, rank - 1) + [2] if c.has("dilated") else [1] * rank
    x = small(c, [(w - 1) * d + c.int(3, 5) for w, d in zip(window, dilations, strict=True)])
    start = c.const({"add": 0, "multiply": 1, "max": -100, "min": 100}[function], c.kind)
    if c.operator == "REDUCE_WINDOW":
        code = 1 + ["add", "multiply", "min", "max"].index(function)
        return c.main([x, start, *[c.const(v, "i64") for v in (window, strides, dilations)]], reduceFunction=code)
    base = c.ints(1, 2, rank) if c.has("dilated") else [1] * rank
    padding = c.ints(0, 2, 2 * rank) if c.has("padded") else [0] * (2 * rank)
    shape = [
        ((x.shape[d] - 1) * base[d] + sum(padding[2 * d : 2 * d + 2]) - (window[d] - 1) * dilations[d]) // strides[d]
        + 1
        for d in range(rank)
    ]
    return c.main(
        [x, start],
        shapes=[shape],
        windowDimensions=window,
        windowStrides=strides,
        baseDilations=base,
        windowDilations=dilations,
        padding=padding,
        bodySubgraphIndex=combiner(c, COMBINERS[function]),
    )


@family("STABLEHLO_GATHER", "f32", "rows patches index64 clamped", also="i8 i32 f16")
def stablehlo_gather(c):
    x, batch = c.data(c.ints(4, 6, 3)), c.ints(2, 3, 2)
    patches = c.has("patches", "clamped")
    sizes = [1, c.int(2, 3) if patches else x.shape[1], x.shape[2]]
    starts = c.data(
        [*batch, 1 + patches], 0, 7 if c.has("clamped") else 1 if patches else 3, "i64" if c.has("index64") else "i32"
    )
    if c.has("clamped"):
        starts.value[..., 1] %= 4
    return c.main(
        [x, starts],
        offsetDims=[2, 3],
        collapsedSliceDims=[0],
        startIndexMap=[1, 0] if patches else [0],
        indexVectorDim=2,
        sliceSizes=sizes,
        shapes=[batch + sizes[1:]],
    )


@family("STABLEHLO_SCATTER", "f32", "add multiply max min replace", also="i32")
def stablehlo_scatter(c):
    x, count = small(c, [c.int(5, 7), *c.ints(2, 4, 2)]), c.int(3, 5)
    rows = c.rng.choice(x.shape[0], (count, 1), replace=not c.has("replace"))
    return c.main(
        [x, c.tensor(c.pick("i32", "i64"), rows), small(c, [count, *x.shape[1:]])],
        shapes=[x.shape],
        updateWindowDims=[1, 2],
        insertedWindowDims=[0],
        scatterDimsToOperandDims=[0],
        indexVectorDim=1,
        updateComputationSubgraphIndex=combiner(c, COMBINERS[c.words[0]]),
    )


@family("STABLEHLO_RNG_BIT_GENERATOR", "u32 u64", "default philox threefry", also="i32 i64")
def rng_bit_generator(c):
    state = c.data([2 if c.has("threefry") else c.pick(2, 3)], kind="u64")
    return c.main(
        [state],
        out=["u64", c.kind],
        shapes=[state.shape, c.shape(most=2, size=40)],
        algorithm=["default", "philox", "threefry"].index(c.words[0]),
    )
