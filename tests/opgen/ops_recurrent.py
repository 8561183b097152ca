"""LSTMs, RNNs and SVDF.

State starts at zero, so a lone step would leave the recurrent weights untested. The single-step
operators therefore appear several times in a row, sharing their variable tensors.
"""

import math

import numpy as np

from litert_support.model import Tensor

from . import layers
from .case import NONE, RELU, TANH, family, quantize, require


def matrix(c, *shape, gain=1.0):
    real = c.rng.normal(0, gain / math.sqrt(shape[-1]), shape)
    return c.const(real, "f32") if c.kind == "f32" else layers.symmetric(c, real)


def offsets(c, count, scale=None):
    real = c.rng.normal(0.1, 0.4, count)
    return (
        c.const(quantize(real, "qi32", scale), "qi32", (float(np.float32(scale)), 0)) if scale else c.const(real, "f32")
    )


def lstm_cell(c, x, cells, width, hidden=None):
    """Returns inputs 1 to 17 of an LSTM operator and its four layer-norm inputs."""
    integer, depth = c.kind == "qi8", x.shape[-1]

    def per_gate(make, gates=4):
        return [None if gate == 0 and c.has("cifg") else make(gate) for gate in range(gates)]

    def vector(low, high):
        real = c.rng.uniform(low, high, cells)
        return layers.symmetric(c, real, "qi16") if integer else c.const(real, "f32")

    forward = per_gate(lambda _: matrix(c, cells, depth))
    recurrent = per_gate(lambda _: vector(-1, 1) if c.has("diagonal") else matrix(c, cells, width, gain=1.3))
    peepholes, norms, projection = [None] * 3, [None] * 4, [None] * 2
    if c.has("peephole"):
        peepholes = per_gate(lambda _: matrix(c, cells, gain=2) if c.kind == "hybrid" else vector(-0.8, 0.8), 3)
    if c.has("layernorm"):
        norms = per_gate(lambda _: vector(0.5, 1.5))

    def bias_scale(gate):
        return norms[gate].quant[0] / 1024 if c.has("layernorm") else x.quant[0] * forward[gate].quant[0]

    biases = per_gate(lambda gate: offsets(c, cells, bias_scale(gate) if integer else None))
    if c.has("projection"):
        projection[0] = matrix(c, width, cells, gain=1.5)
        if not c.has("nobias"):
            projection[1] = offsets(c, width, projection[0].quant[0] * hidden[0] if integer else None)
    return forward + recurrent + peepholes + biases + projection, norms


def lstm_options(c):
    return {
        "fusedActivationFunction": c.activation((TANH,)),
        "cellClip": c.uniform(0.4, 0.9) if c.has("clip") else c.pick(0.0, 10.0),
        "projClip": c.uniform(0.6, 0.9) if c.has("clip") and c.has("projection") else 0.0,
        "asymmetricQuantizeInputs": c.has("asymmetric"),
    }


def lstm_sizes(c):
    cells = c.number("cells", c.int(5, 10))
    return c.int(1, 3), c.int(3, 9), cells, c.int(3, 8) if c.has("projection") else cells


CELLS = "plain cifg peephole projection layernorm clip cifg-peephole-projection-layernorm-clip"


@family("LSTM", "f32 qi8", f"{CELLS} projection-nobias onestep")
@family("LSTM", "hybrid", "plain asymmetric cifg-peephole projection-asymmetric layernorm")
@family(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "f32 qi8",
    f"""{CELLS} timemajor timemajor-cifg timemajor-peephole-projection
    projection-nobias projection-clip cells1 cells17 long""",
)
@family("UNIDIRECTIONAL_SEQUENCE_LSTM", "f32", "relu diagonal twentyinputs")
@family(
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "hybrid", f"{CELLS} timemajor asymmetric asymmetric-timemajor asymmetric-projection"
)
def lstm(c):
    batch, depth, cells, width = lstm_sizes(c)
    options, lead, repeats = lstm_options(c), [batch], 1 if c.has("onestep") else 3
    if c.operator != "LSTM":
        steps = c.int(20, 30) if c.has("long") else c.int(4, 7)
        lead, repeats = [steps, batch] if c.has("timemajor") else [batch, steps], 1
        options.update(timeMajor=c.has("timemajor"), diagonalRecurrentTensors=c.has("diagonal"))
    x = c.data([*lead, depth], -c.uniform(1.5, 2.5), c.uniform(1.5, 2.5))
    hidden = quant = None
    states, intermediates = [c.state("f32", [batch, width]), c.state("f32", [batch, cells])], []
    if c.kind == "qi8":
        quant = hidden = c.quant("qi8", -c.uniform(0.7, 1), c.uniform(0.7, 1))
        if c.has("projection"):
            quant = c.quant("qi8", -c.uniform(1.2, 1.8), c.uniform(1.2, 1.8))
        states = [c.state("qi8", [batch, width], quant), c.state("qi16", [batch, cells], (2.0 ** -c.int(11, 13), 0))]
        intermediates = [Tensor("qi16", np.zeros(0, np.int16), c.quant("qi16", 0, c.uniform(6, 10))) for _ in range(4)]
        intermediates.append(Tensor("qi8", np.zeros(0, np.int8), hidden))
    parameters, norms = lstm_cell(c, x, cells, width, hidden)
    inputs = parameters + states + ([] if c.has("twentyinputs") else norms)
    return [
        c.main([step, *inputs], quant=quant, shapes=[[*lead, width]], intermediates=intermediates, **options)
        for step in [x] + [c.like(x) for _ in range(repeats - 1)]
    ]


@family("LSTM", "f32 qu8", "basickernel")
def basic_lstm(c):
    batch, depth, cells = c.int(2, 3), c.int(3, 9), c.int(4, 9)
    unit, wide = layers.signed_unit_range(c.kind), "qi16" if c.kind == "qu8" else "f32"
    cell_quant, gate_quant = ((2.0**-11, 0), (2.0**-12, 0)) if unit else (None, None)
    x, previous = c.data([batch, depth], -1, 1, quant=unit), c.data([batch, cells], -1, 1, quant=unit)
    w = layers.weights(c, x, [4 * cells, depth + cells], 0, 2 * (depth + cells))
    real = c.rng.uniform(-2, 2, [batch, cells])
    cell = c.tensor(wide, quantize(real, wide, *cell_quant) if unit else real, cell_quant)
    outputs = c.main(
        [x, previous, w, layers.bias(c, x, w, 4 * cells)[0], cell],
        out=[c.kind, wide] * 2,
        quant=[unit, cell_quant, unit, gate_quant],
        kernelType=1,
        fusedActivationFunction=TANH,
        shapes=[[batch, n] for n in (cells, cells, depth + cells, 4 * cells)],
    )
    return outputs[:2]


def two_way_outputs(c, inputs, lead, widths, options):
    shapes = [[*lead, sum(widths)]] if c.has("merged") else [[*lead, width] for width in widths]
    return c.main(
        inputs,
        out=["f32"] * len(shapes),
        shapes=shapes,
        mergeOutputs=c.has("merged"),
        timeMajor=c.has("timemajor"),
        **options,
    )


@family(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "f32",
    """plain merged timemajor timemajor-merged cifg peephole projection-clip
    auxiliary auxiliary-timemajor-merged crosslinked""",
)
@family("BIDIRECTIONAL_SEQUENCE_LSTM", "hybrid", "plain timemajor-merged asymmetric cifg-peephole-projection")
def bidirectional_lstm(c):
    (batch, depth, cells, width), steps = lstm_sizes(c), c.int(3, 6)
    require(batch == 1 or c.has("timemajor") or not c.has("merged"), "LiteRT reads past the end of the state")
    lead = [steps, batch] if c.has("timemajor") else [batch, steps]
    x = c.data([*lead, depth], -2, 2)
    inputs = [x, *lstm_cell(c, x, cells, width)[0], *lstm_cell(c, x, cells, width)[0]]
    inputs += [c.state("f32", [batch, n]) for n in (width, cells, width, cells)]
    inputs.append(c.like(x) if c.has("auxiliary", "crosslinked") else None)
    inputs += [matrix(c, cells, depth) if c.has("auxiliary") else None for _ in range(8)]
    return two_way_outputs(c, inputs, lead, [width, width], lstm_options(c))


@family("RNN", "f32", "tanh relu linear relu6")
@family("RNN", "hybrid", "tanh relu-asymmetric")
@family("UNIDIRECTIONAL_SEQUENCE_RNN", "f32 hybrid", "tanh relu-timemajor")
@family("UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", "hybrid", "asymmetric")
@family(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "f32",
    "tanh merged timemajor relu-timemajor-merged auxiliary crosslinked",
    also="hybrid",
)
def rnn(c):
    batch, steps, depth, units = c.int(1, 3), c.int(3, 6), c.int(3, 9), c.int(5, 17)
    options = {"fusedActivationFunction": c.activation((TANH, RELU)), "asymmetricQuantizeInputs": c.has("asymmetric")}

    def cell(units):
        return [
            matrix(c, units, depth),
            matrix(c, units, units, gain=0.7),
            offsets(c, units),
            c.state("f32", [batch, units]),
        ]

    if c.operator == "RNN":
        parameters, reach = cell(units), 6 if c.has("relu6") else 2
        return [
            c.main([c.data([batch, depth], -reach, reach), *parameters], shapes=[[batch, units]], **options)
            for _ in range(3)
        ]
    lead = [steps, batch] if c.has("timemajor") else [batch, steps]
    x = c.data([*lead, depth], -2, 2)
    if c.operator == "UNIDIRECTIONAL_SEQUENCE_RNN":
        return c.main([x, *cell(units)], shapes=[[*lead, units]], timeMajor=c.has("timemajor"), **options)
    widths = [units, c.int(3, 9)]
    inputs = [x, *cell(widths[0]), *cell(widths[1]), c.like(x) if c.has("auxiliary", "crosslinked") else None]
    inputs += [matrix(c, width, depth) if c.has("auxiliary") else None for width in widths]
    return two_way_outputs(c, inputs, lead, widths, options)


@family("SVDF", "f32", "rank1 rank2-relu nobias")
@family("SVDF", "hybrid", "rank1 rank2-asymmetric")
@family("SVDF", "qi8", "rank1-relu rank2-relu")
def svdf(c):
    batch, depth, units, memory, rank = (
        c.int(1, 3),
        c.int(4, 17),
        c.int(4, 9),
        c.int(2, 4),
        c.number("rank", c.int(1, 3)),
    )
    filters = units * rank
    x, feature, quant = c.data([batch, depth], -2, c.uniform(1.5, 2.5)), matrix(c, filters, depth), None
    if c.kind == "qi8":
        time = layers.symmetric(c, c.rng.normal(0, 0.5, [filters, memory]), "qi16", largest=8000)
        state = c.state("qi16", [batch, memory * filters], c.quant("qi16", 0, c.uniform(5, 8)))
        bias, quant = (
            offsets(c, units, state.quant[0] * time.quant[0]),
            c.quant("qi8", -c.uniform(3, 4), c.uniform(3, 4)),
        )
    else:
        time, state = matrix(c, filters, memory), c.state("f32", [batch, memory * filters])
        bias = None if c.has("nobias") else offsets(c, units)
    return [
        c.main(
            [step, feature, time, bias, state],
            quant=quant,
            shapes=[[batch, units]],
            rank=rank,
            fusedActivationFunction=c.activation((NONE,)),
            asymmetricQuantizeInputs=c.has("asymmetric"),
        )
        for step in [x] + [c.like(x) for _ in range(memory)]
    ]
