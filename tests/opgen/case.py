"""The recipe registry and the builder that recipes draw random models with."""

import contextlib
import math
import re
from dataclasses import replace

import numpy as np

from litert_support import oracle
from litert_support.model import Graph, Node, Tensor, dtype, limits, serialize

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
ACTIVATIONS = {"linear": NONE, "relu": RELU, "relu1": RELU_N1_TO_1, "relu6": RELU6, "tanh": TANH}
SAME, VALID = 0, 1
FIT = "fit"  # Output quantization calibrated on the float result of the same operator.
AWKWARD = (1, 3, 7, 17, 33, 67)

RECIPES = {}  # (operator, case name) -> recipe


def family(operators, kinds, variants="mixed", also=""):
    """Registers a recipe as `<kind>-<variant>` for every combination; kinds in `also` get the first variant only.

    A variant is a dash-joined list of words that the recipe reads with `has` and `number`.
    Whatever a name does not pin is drawn from the seed.
    """

    def register(recipe):
        names = [f"{k}-{v}" for k in kinds.split() for v in variants.split()]
        names += [f"{k}-{variants.split()[0]}" for k in also.split()]
        for key in ((operator, name) for operator in operators.split() for name in names):
            assert key not in RECIPES, key
            RECIPES[key] = recipe
        return recipe

    return register


class Redraw(Exception):
    """This draw makes a poor or unfair case."""


def require(condition, reason):
    if not condition:
        raise Redraw(reason)


def quantize(real, kind, scale, zero=0):
    return np.asarray(np.clip(np.rint(real / scale) + zero, *limits(kind))).astype(dtype(kind))


class Case:
    """Builds one model. Each operator runs as it is added, which gives its shapes and ranges."""

    def __init__(self, operator, name, rng):
        self.operator, self.rng = operator, rng
        self.kind, *self.words = name.split("-")
        self.graph = Graph()
        self.graphs = [self.graph]
        self.resolver = oracle.REFERENCE
        self.may_be_constant = False  # The right answer is allowed to be a single repeated value.
        self.has_thresholds = False  # A float rounding error could flip a discrete decision.

    # The variant and random draws

    def has(self, *words):
        return any(word in self.words for word in words)

    def number(self, stem, default=None):
        """17 for a variant word such as `channels17`."""
        found = [int(m[1]) for word in self.words if (m := re.fullmatch(stem + r"(\d+)", word))]
        return found[0] if found else default

    def flag(self, yes, no=None):
        """True or False where the variant says so, else random."""
        drawn = self.chance()
        return self.has(yes) or (drawn and not self.has(no))

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def uniform(self, low, high):
        return float(self.rng.uniform(low, high))

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def chance(self, p=0.5):
        return bool(self.rng.random() < p)

    def order(self, count):
        return self.rng.permutation(count).tolist()

    def channels(self, most=33):
        return self.number("channels", self.pick(*[n for n in (2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33) if n <= most]))

    def shape(self, rank=None, least=1, most=4, size=240):
        """A shape of about `size` elements or fewer; honours the words scalar, empty, rankN and channelsN."""
        if self.has("scalar"):
            return []
        rank = self.number("rank", self.int(least, most)) if rank is None else rank
        dims = [self.int(2, 3 if rank > 4 else 6) for _ in range(rank - 1)]
        while math.prod(dims) * self.number("channels", 3) > size and max(dims, default=0) > 2:
            dims[dims.index(max(dims))] -= 1
        fitting = [n for n in (2, 3, 4, 5, 7, 8, 16, 17, 33, 67) if n == 2 or n * math.prod(dims) <= size]
        dims.append(self.number("channels", self.pick(*fitting[-3:])))
        if self.has("empty"):
            dims[0] = 0
        return dims

    def axis(self, rank):
        """An axis and the way the model spells it."""
        axis = rank - 1 if self.has("last") else self.number("axis", self.int(0, rank - 1))
        return axis, axis - rank if self.has("negative") else axis

    def activation(self, among=(NONE, NONE, NONE, RELU, RELU6, RELU_N1_TO_1)):
        return next((code for word, code in ACTIVATIONS.items() if self.has(word)), self.pick(*among))

    def quant(self, kind, low, high):
        """Scale and zero point covering a range. The word `ties` makes scales powers of two."""
        low, high = min(float(low), 0), max(float(high), 0)
        require(high > low, "empty range")
        smallest, largest = limits(kind)
        scale = max(-low, high) / largest if kind == "qi16" else (high - low) / (largest - smallest)
        scale = self.round_scale(scale)
        return float(scale), 0 if kind == "qi16" else int(np.clip(round(smallest - low / scale), smallest, largest))

    def round_scale(self, scale):
        return np.float32(2.0 ** np.ceil(np.log2(scale)) if self.has("ties") else scale)

    # Tensors

    def tensor(self, kind, value, quant=None, const=False, **fields):
        tensor = Tensor(kind, np.array(value, dtype(kind)), quant, "constant" if const else "input", **fields)
        if not const:
            self.graph.inputs.append(tensor)
        return tensor

    def const(self, value, kind="i32", quant=None, **fields):
        return self.tensor(kind, value, quant, const=True, **fields)

    def operand(self, value, kind="i32"):
        """A shape-like operand: constant, or a model input under the word `runtime`."""
        runtime = self.has("runtime")
        return self.tensor("i64" if self.has("index64") else kind, value, const=not runtime, sets_shape=runtime)

    def state(self, kind, shape, quant=None):
        return Tensor(kind, np.zeros(shape, dtype(kind)), quant, "variable")

    def data(self, shape, low=None, high=None, kind=None, quant=None, const=False):
        """Random values. Plain integers span their whole type unless a range is given."""
        kind, rng = kind or self.kind, self.rng
        kind = "f32" if kind == "hybrid" else kind
        if kind == "bool":
            value = rng.random(shape) < 0.5
        elif kind == "str":
            words = [bytes(self.ints(97, 122, self.int(0, 7))) for _ in range(11)] + ["récif".encode()]
            value = np.array(words)[rng.integers(0, len(words), shape)]
        elif kind[0] in "iu":
            smallest, largest = limits(kind)
            low, high = (smallest, largest) if low is None else (max(low, smallest), min(high, largest))
            value = rng.integers(low, high, shape, dtype(kind), endpoint=True)
        else:
            if low is None:
                low, high = -self.uniform(1.5, 5), self.uniform(1.5, 5)
            value = rng.uniform(low, high, shape)
            if kind[0] == "c":
                value = value + 1j * rng.uniform(low, high, shape)
            elif kind[0] == "q":
                if quant is None:
                    quant = self.quant(kind, low, high)
                else:
                    low, high = ((limit - quant[1]) * quant[0] for limit in limits(kind))
                    value = rng.uniform(low, high, shape)
                if value.size > 16:
                    value.flat[rng.choice(value.size, 2, replace=False)] = low, high
                value = quantize(value, kind, *quant)
        free_dims = () if const or self.graph is not self.graphs[0] else self.free_dims(len(shape))
        return self.tensor(kind, value, quant, const, free_dims=free_dims)

    def like(self, other, shape=None, const=False):
        """Random values with the kind and quantization of another tensor."""
        return self.data(other.shape if shape is None else shape, kind=other.kind, quant=other.quant, const=const)

    def free_dims(self, rank):
        if self.has("anysize") and rank == 4:
            return 1, 2
        return (0,) if self.has("anybatch") and rank else ()

    # Operators

    def op(
        self, name, inputs, /, out=None, quant=None, count=None, shapes=None, ragged=False, intermediates=(), **options
    ):
        """Adds an operator and returns its output, or a list of them if `count` is given or `out` is a list.

        Outputs take the kind and quantization of the first input unless `out` and `quant` say otherwise.
        With `shapes` the operator is not run now. `ragged` declares the output shapes unknown.
        """
        present = [t for t in inputs if t is not None]
        kinds = out if isinstance(out, list) else [out or present[0].kind] * (count or 1)
        if quant == FIT:
            quant = self.fit(name, inputs, kinds[0], options) if kinds[0][0] == "q" else None
        quant = quant or next((t.quant for t in present if t.quant), None)
        quants = quant if isinstance(quant, list) else [quant if kind[0] == "q" else None for kind in kinds]
        outputs = [
            Tensor(k, np.ones(s, dtype(k)), q)
            for k, q, s in zip(kinds, quants, shapes or [()] * len(kinds), strict=True)
        ]
        node = Node(name, list(inputs), list(outputs), options, intermediates)
        if shapes is None:
            for tensor, value in zip(outputs, evaluate(node), strict=True):
                tensor.value = value
        ragged = ragged or any(t.sets_shape or t.shape and len(t.free_dims) == len(t.shape) for t in present)
        for tensor in outputs:
            rank = len(tensor.shape)
            inherited = self.free_dims(rank) if any(t.free_dims for t in present) else ()
            tensor.free_dims = tuple(range(rank)) if ragged else inherited
        self.graph.nodes.append(node)
        return outputs if count or isinstance(out, list) else outputs[0]

    def main(self, inputs, **arguments):
        """Adds the operator that this case is about."""
        return self.op(self.operator, inputs, **arguments)

    def fit(self, name, inputs, kind, options):
        twins = [t and (Tensor("f32", t.real(), role=t.role) if t.quant else t) for t in inputs]
        if name == "QUANTIZE":
            real = twins[0].value
        else:
            options = {key: value for key, value in options.items() if key != "quantizedBiasType"}
            (real,) = evaluate(Node(name, twins, [Tensor("f32", np.zeros((), np.float32))], options))
        low, high = (real.min(), real.max()) if real.size else (-1, 1)
        if options.get("fusedActivationFunction") and (self.has(*ACTIVATIONS) or self.chance(0.7)):
            # Leave room on both sides, or saturation would do the activation's work.
            margin = (high - low) * self.uniform(0.05, 0.3)
            return self.quant(kind, low - margin, high + margin)
        least = 0.88 if real.size > 16 else 1.05
        return self.quant(kind, low * self.uniform(least, 1.15), high * self.uniform(least, 1.15))

    @contextlib.contextmanager
    def subgraph(self, *examples):
        """Builds another subgraph with inputs shaped as the examples; yields (index, inputs, list for outputs)."""
        outer, self.graph = self.graph, Graph(inputs=[replace(t, role="input") for t in examples])
        self.graphs.append(self.graph)
        yield len(self.graphs) - 1, self.graph.inputs, self.graph.outputs
        self.graph = outer


def evaluate(node):
    copies = {t: replace(t, free_dims=()) for t in node.inputs if t is not None}
    fed = [t for t in copies.values() if t.role in ("input", "computed")]
    alone = replace(node, inputs=[copies.get(t) for t in node.inputs])
    return oracle.run(serialize([Graph(fed, [alone], node.outputs)]), [t.value for t in fed])
