"""Finding Edge TPUs, and running models on them."""

from __future__ import annotations

import ctypes
import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runecoral import _native
from runecoral.interpreter import Delegate, Interpreter, load_delegate


def list_edge_tpus() -> list[dict[str, str]]:
    """The `type` (`usb` or `pci`) and `path` of each attached device."""
    return [{"type": bus, "path": path} for bus, path in _native.list_devices()]


def get_runtime_version() -> str:
    """libedgetpu's description of itself, or runecoral's if that is not installed."""
    return _native.libedgetpu_version() or f"runecoral {_native.VERSION}"


def set_verbosity(verbosity: int) -> bool:
    """Makes the logger `runecoral` pass more than warnings, if `verbosity` is above 0."""
    logging.getLogger("runecoral").setLevel(logging.INFO if verbosity > 0 else logging.WARNING)
    return True


def load_edgetpu_delegate(options: Mapping[str, object] | None = None) -> Delegate:
    """The Edge TPU's delegate."""
    return load_delegate("libedgetpu.so.1", options)


def make_interpreter(
    model_path_or_content: str | os.PathLike[str] | bytes, device: str | None = None, delegate: Delegate | None = None
) -> Interpreter:
    """An interpreter on `device`, such as `usb:1`, or on the delegate's. Without that device, the CPU answers."""
    delegates = [delegate or load_edgetpu_delegate({"device": device} if device else None)]
    if isinstance(model_path_or_content, bytes):
        return Interpreter(model_content=model_path_or_content, experimental_delegates=delegates)
    return Interpreter(model_path=model_path_or_content, experimental_delegates=delegates)


def run_inference(interpreter: Interpreter, input_data: bytes | NDArray[Any] | tuple[ctypes.c_void_p, int]) -> None:
    """Runs the model on the first bytes of `input_data`: bytes, an array, a pointer and a size, or a `Gst.Buffer`.

    Unlike `invoke`, it allows views of tensors to live.
    """
    target = interpreter.tensor(interpreter.get_input_details()[0]["index"])().reshape(-1).view(np.uint8)
    data = _bytes_of(input_data)
    if len(data) < len(target):
        raise ValueError(f"input size={len(data)}, expected={len(target)}.")
    target[...] = np.frombuffer(data, np.uint8, len(target))
    interpreter._native.invoke(0)


def _bytes_of(data: object) -> bytes:
    if isinstance(data, bytes):
        return data
    if isinstance(data, np.ndarray):
        return data.tobytes()
    if isinstance(data, tuple) and [type(item) for item in data] == [ctypes.c_void_p, int]:
        pointer, size = data
        if not pointer or size < 0:
            raise ValueError("the input is a null pointer, or has a negative size")
        return ctypes.string_at(pointer, size)
    if hasattr(data, "extract_dup") and hasattr(data, "get_size"):
        return bytes(data.extract_dup(0, data.get_size()))
    raise TypeError(f"input data of the type {type(data).__name__} is not supported")
