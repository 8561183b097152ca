"""A small in-memory graph and its .tflite serialization."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers.flexbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

Array = NDArray[Any]
# An object of the schema's generated classes, which have no annotations.
Table = Any

# Element kind -> (schema type, numpy type holding its values). A leading "q" marks a quantized kind.
KINDS: dict[str, tuple[str, type[np.generic]]] = {
    "f16": ("FLOAT16", np.float16),
    "f32": ("FLOAT32", np.float32),
    "f64": ("FLOAT64", np.float64),
    "bf16": ("BFLOAT16", np.float32),
    "i2": ("INT2", np.int8),
    "i4": ("INT4", np.int8),
    "i8": ("INT8", np.int8),
    "i16": ("INT16", np.int16),
    "i32": ("INT32", np.int32),
    "i64": ("INT64", np.int64),
    "u8": ("UINT8", np.uint8),
    "u16": ("UINT16", np.uint16),
    "u32": ("UINT32", np.uint32),
    "u64": ("UINT64", np.uint64),
    "c64": ("COMPLEX64", np.complex64),
    "c128": ("COMPLEX128", np.complex128),
    "bool": ("BOOL", np.bool_),
    "str": ("STRING", np.bytes_),
    "resource": ("RESOURCE", np.int32),
}
PACKED_BITS = {"i2": 2, "i4": 4}

# Options tables whose name does not follow from the operator's name.
SHARED_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3D": "CONV_3D_TRANSPOSE",
}


def dtype(kind: str) -> type[Any]:
    return KINDS[kind.removeprefix("q")][1]


def type_code(kind: str) -> int:
    return int(getattr(schema.TensorType, KINDS[kind.removeprefix("q")][0]))


def limits(kind: str) -> tuple[int, int]:
    bits = PACKED_BITS.get(kind.removeprefix("q"))
    if bits:
        return -(1 << bits - 1), (1 << bits - 1) - 1
    info = np.iinfo(dtype(kind))
    return int(info.min), int(info.max)


@dataclass(eq=False)
class Tensor:
    kind: str
    value: Array  # Constant data, the input to feed, or what the producing operator computed.
    quant: tuple[Any, Any] | None = None  # (scale, zero point); both are arrays when per channel.
    role: str = "computed"  # Or "input", "constant", "variable".
    axis: int = 0  # The quantized dimension.
    free_dims: tuple[int, ...] = ()  # Declared as 1, with -1 in the shape signature.
    sets_shape: bool = False  # Its value decides its consumers' output shapes at run time.
    sparse: tuple[Sequence[int], Sequence[bool]] | None = None  # (block shape, per level whether it is compressed).

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def real(self) -> Array:
        if self.quant is None:
            return self.value
        view = [-1 if d == self.axis else 1 for d in range(self.value.ndim)]
        scale, zero = (np.reshape(p, view) if np.ndim(p) else p for p in self.quant)
        return np.asarray((self.value.astype(np.float64) - zero) * scale, np.float32)


@dataclass
class Node:
    name: str
    inputs: Sequence[Tensor | None]  # None stands for an omitted optional input.
    outputs: Sequence[Tensor]
    options: dict[str, Any]
    intermediates: Sequence[Tensor] = ()


@dataclass
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


class AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """Starts its data on a 16-byte boundary, as converter output does."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))
        return int(super().Pack(builder))


def table(name: str, /, **fields: object) -> Table:
    result = getattr(schema, name + "T")()
    for key, value in fields.items():
        if not hasattr(result, key):
            raise KeyError(f"{name} has no field {key}")
        setattr(result, key, value)
    return result


def encode(kind: str, value: Array) -> bytes:
    kind = kind.removeprefix("q")
    if kind == "str":
        items = [bytes(s) for s in value.ravel()]
        offsets = np.cumsum([4 * (len(items) + 2)] + [len(s) for s in items])
        return struct.pack(f"<{len(items) + 2}i", len(items), *offsets) + b"".join(items)
    if kind == "bf16":
        return (value.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    if kind in PACKED_BITS:
        bits = PACKED_BITS[kind]
        flat = np.pad(value.ravel(), (0, -value.size % (8 // bits))).astype(np.int32) & ((1 << bits) - 1)
        value = (flat.reshape(-1, 8 // bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    return value.tobytes()


def compress(value: Array, block: Sequence[int], compressed: Sequence[bool]) -> tuple[Array, Table]:
    """Returns the stored values and sparsity table of a tensor, traversed in dimension order."""
    rank = value.ndim
    block_map = [d for d in range(rank) if block[d] > 1]
    split = value.reshape([n for size, b in zip(value.shape, block, strict=True) for n in (size // b, b)])
    split = split.transpose([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)])
    parts: list[Array] = [split.reshape(split.shape[:rank] + tuple(block[d] for d in block_map))]
    levels = []
    for level, size in enumerate(parts[0].shape):
        if level >= rank or not compressed[level]:
            levels.append(table("DimensionMetadata", denseSize=size))
            parts = [child for part in parts for child in part]
            continue
        kept = [[i for i in range(size) if part[i].any()] for part in parts]
        parts = [part[i] for part, indices in zip(parts, kept, strict=True) for i in indices]
        fields = {"format": schema.DimensionType.SPARSE_CSR}
        for name, numbers in (
            ("arraySegments", np.cumsum([0, *map(len, kept)]).tolist()),
            ("arrayIndices", sum(kept, [])),
        ):
            width = "Int32Vector" if level < rank - 1 else "Uint8Vector" if max(numbers) < 256 else "Uint16Vector"
            fields[name] = table(width, values=numbers)
            fields[name + "Type"] = getattr(schema.SparseIndexVector, width)
        levels.append(table("DimensionMetadata", **fields))
    sparsity = table(
        "SparsityParameters", traversalOrder=list(range(len(levels))), blockMap=block_map, dimMetadata=levels
    )
    return np.array(parts, value.dtype), sparsity


def tensor_table(tensor: Tensor, name: str, buffers: list[Table]) -> Table:
    result = table("Tensor", name=name, type=type_code(tensor.kind), hasRank=True, isVariable=tensor.role == "variable")
    result.shape = [1 if d in tensor.free_dims else n for d, n in enumerate(tensor.shape)]
    if tensor.free_dims:
        result.shapeSignature = [-1 if d in tensor.free_dims else n for d, n in enumerate(tensor.shape)]
    if tensor.quant:
        scale, zero = (np.ravel(p).tolist() for p in tensor.quant)
        result.quantization = table(
            "QuantizationParameters", scale=scale, zeroPoint=zero, quantizedDimension=tensor.axis
        )
    if tensor.role == "constant" and tensor.value.size:
        value = tensor.value
        if tensor.sparse:
            value, result.sparsity = compress(value, *tensor.sparse)
        result.buffer = len(buffers)
        buffers.append(AlignedBuffer())
        buffers[-1].data = np.frombuffer(encode(tensor.kind, value), np.uint8)
    return result


def set_options(operator: Table, node: Node) -> None:
    if not hasattr(schema.BuiltinOperator, node.name):
        operator.customOptions = list(flatbuffers.flexbuffers.Dumps(node.options))
        return
    stem = next((s for s, names in SHARED_OPTIONS.items() if node.name in names.split()), node.name.replace("_", ""))
    for union, slot in (schema.BuiltinOptions, "builtinOptions"), (schema.BuiltinOptions2, "builtinOptions2"):
        for name, code in vars(union).items():
            if name.lower() == stem.lower() + "options":
                setattr(operator, slot, table(name, **node.options))
                setattr(operator, slot + "Type", code)
                return
    if node.options:
        raise KeyError(f"{node.name} takes no options")


def operator_code(name: str) -> Table:
    custom = not hasattr(schema.BuiltinOperator, name)
    code = getattr(schema.BuiltinOperator, "CUSTOM" if custom else name)
    return table(
        "OperatorCode",
        builtinCode=code,
        deprecatedBuiltinCode=min(code, 127),
        customCode=name if custom else None,
        version=2 if name == "BROADCAST_TO" else 1,
    )


def serialize(graphs: Sequence[Graph]) -> bytes:
    """The .tflite bytes of a model whose main graph is graphs[0]."""
    names: dict[str, int] = {}
    buffers = [table("Buffer")]
    subgraphs = []
    for number, graph in enumerate(graphs):
        seen: dict[Tensor, int] = {}

        def indices(tensors: Sequence[Tensor | None], seen: dict[Tensor, int] = seen) -> list[int]:
            return [-1 if t is None else seen.setdefault(t, len(seen)) for t in tensors]

        subgraph = table("SubGraph", name=f"graph{number}", inputs=indices(graph.inputs), operators=[])
        for node in graph.nodes:
            operator = table(
                "Operator",
                opcodeIndex=names.setdefault(node.name, len(names)),
                inputs=indices(node.inputs),
                outputs=indices(node.outputs),
                intermediates=indices(node.intermediates) or None,
            )
            set_options(operator, node)
            subgraph.operators.append(operator)
        subgraph.outputs = indices(graph.outputs)
        subgraph.tensors = [tensor_table(t, f"t{i}", buffers) for t, i in seen.items()]
        subgraphs.append(subgraph)
    model = table(
        "Model", version=3, subgraphs=subgraphs, buffers=buffers, operatorCodes=[operator_code(n) for n in names]
    )
    builder = flatbuffers.Builder(4096)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
