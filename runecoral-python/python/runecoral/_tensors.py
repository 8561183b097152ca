"""Tensors of the native module as NumPy arrays and LiteRT's dictionaries."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runecoral import _native

Details = dict[str, Any]

_STRING = 5
# By TfLiteType.
_PLAIN_TYPES: dict[int, type[np.generic]] = {
    1: np.float32,
    2: np.int32,
    3: np.uint8,
    4: np.int64,
    6: np.bool_,
    7: np.int16,
    8: np.complex64,
    9: np.int8,
    10: np.float16,
    11: np.float64,
    12: np.complex128,
    13: np.uint64,
    16: np.uint32,
    17: np.uint16,
}
# NumPy has no types under 8 bits, which take a byte each, and no bfloat16, which comes as its bits.
_TYPES: dict[int, type[np.generic]] = {
    **_PLAIN_TYPES,
    _STRING: np.bytes_,
    18: np.int8,
    19: np.uint16,
    20: np.int8,
    21: np.uint8,
}
_CODES: dict[np.dtype[Any], int] = {np.dtype(kind): code for code, kind in _PLAIN_TYPES.items()}


def index_of(number: int, what: str = "Invalid tensor index") -> int:
    if operator.index(number) < 0:
        raise ValueError(f"{what}: {number}")
    return number


def details(native: _native.Interpreter, subgraph: int, index: int) -> Details:
    found = native.details(subgraph, index_of(index))
    scales = found["scales"]
    zero_points = found["zero_points"]
    return {
        "name": found["name"],
        "index": int(index),
        "shape": np.array(found["shape"], np.int32),
        "shape_signature": np.array(found["shape_signature"], np.int32),
        "dtype": _TYPES.get(found["type_code"], np.object_),
        "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": np.array(zero_points, np.int32),
            "quantized_dimension": found["quantized_dimension"],
            "block_size": found["block_size"],
        },
        # Sparse constants are made dense as they are read.
        "sparsity_parameters": {},
    }


def write(native: _native.Interpreter, subgraph: int, index: int, value: ArrayLike) -> None:
    array = np.asarray(value)
    code = _CODES.get(array.dtype)
    if code is not None:
        native.set_numbers(subgraph, index_of(index), code, array.shape, array.tobytes())
    elif array.dtype.kind in "OSTU":
        native.set_strings(subgraph, index_of(index), array.shape, _strings(array))
    elif not array.dtype.isnative:
        write(native, subgraph, index, array.astype(array.dtype.newbyteorder()))
    else:
        raise ValueError(f"Cannot set tensor {index}: no tensor has the type {array.dtype}")


def _strings(array: NDArray[Any]) -> list[bytes]:
    # An item loses its trailing zeros, which in a lone string are data and not padding.
    if array.dtype.kind == "S" and array.ndim == 0:
        return [array.tobytes()]
    strings = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    if not all(isinstance(item, bytes) for item in strings):
        raise ValueError("Cannot set tensor: an array of objects must hold str or bytes")
    return strings


def _number_type(code: int, index: int) -> type[np.generic]:
    if code == _STRING or code not in _TYPES:
        raise ValueError(f"tensor {index} does not hold numbers")
    return _TYPES[code]


def copy(native: _native.Interpreter, subgraph: int, index: int) -> NDArray[Any]:
    code, shape, values = native.copy(subgraph, index_of(index))
    if code == _STRING:
        return np.array(values, object).reshape(shape)
    return np.ndarray(shape, _number_type(code, index), values)


def view(native: _native.Interpreter, index: int) -> NDArray[Any]:
    code, shape, memory = native.view(index_of(index))
    return np.asarray(memory).view(_number_type(code, index)).reshape(shape)
