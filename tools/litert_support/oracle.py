"""Runs models on Google's interpreter and compares results."""

import ctypes
import os
import pickle
import signal
import tempfile
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

try:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
except ImportError:  # The checker also runs on the older package.
    from tflite_runtime.interpreter import Interpreter, OpResolverType

Arrays = Sequence[NDArray[Any]]
Result = TypeVar("Result")

REFERENCE = "BUILTIN_REF"
OPTIMIZED = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
XNNPACK = "AUTO"


def run(model: bytes, inputs: Arrays, resolver: str = REFERENCE, keep_tensors: bool = False) -> Arrays:
    """One invoke on a fresh interpreter; returns the outputs in model order."""
    interpreter = Interpreter(
        model_content=model,
        num_threads=1,
        experimental_op_resolver_type=OpResolverType[resolver],
        experimental_preserve_all_tensors=keep_tensors,
    )
    slots = interpreter.get_input_details()
    for slot, value in zip(slots, inputs, strict=True):
        if tuple(slot["shape"]) != value.shape:
            interpreter.resize_tensor_input(slot["index"], value.shape, strict=True)
    interpreter.allocate_tensors()
    for slot, value in zip(slots, inputs, strict=True):
        if value.dtype.kind == "S":  # Drop numpy's padding; a scalar must stay a byte string.
            value = value.astype(object) if value.ndim else np.array(value.item())
        if value.size:
            interpreter.set_tensor(slot["index"], value)
    interpreter.invoke()
    outputs = []
    for slot in interpreter.get_output_details():
        if 0 in slot["shape"]:
            value = np.zeros(slot["shape"], slot["dtype"])
        else:
            value = np.asarray(interpreter.get_tensor(slot["index"]))
        outputs.append(value.astype("S") if value.dtype == object else value)
    return outputs


def fill_new_memory(byte: int) -> None:
    """Makes glibc dirty fresh allocations, so a read of unset memory changes the result."""
    m_perturb = -6
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(m_perturb, byte)


def isolated(function: Callable[..., Result], *args: object, seconds: int = 60) -> tuple[Result | None, str | None]:
    """Calls function in a forked child. Returns (result, None) or (None, reason)."""
    read_end, write_end = os.pipe()
    with tempfile.TemporaryFile() as log:
        pid = os.fork()
        if pid == 0:
            try:
                os.dup2(log.fileno(), 2)
                signal.alarm(seconds)
                answer: tuple[Result | None, str | None]
                try:
                    answer = function(*args), None
                except Exception as error:
                    where = traceback.extract_tb(error.__traceback__)[-1]
                    answer = None, f"{type(error).__name__} in {where.name}: {' '.join(str(error).split())}"
                with os.fdopen(write_end, "wb") as pipe:
                    pickle.dump(answer, pipe)
            finally:
                os._exit(0)
        os.close(write_end)
        with os.fdopen(read_end, "rb") as pipe:
            data = pipe.read()
        _, status = os.waitpid(pid, 0)
        if status or not data:
            log.seek(0)
            return None, f"died with status {status}: {log.read()[-200:].decode(errors='replace').strip()}"
    result, reason = pickle.loads(data)
    return result, reason


def mismatch(got: Arrays, expected: Arrays, atol: float = 0, rtol: float = 0) -> str | None:
    """None when every element has |got - expected| <= atol + rtol * |expected|, else a description."""
    for index, (a, b) in enumerate(zip(got, expected, strict=True)):
        if a.shape != b.shape or (a.dtype != b.dtype and not a.dtype.kind == b.dtype.kind == "S"):
            return f"output {index} is {a.dtype}{a.shape}, expected {b.dtype}{b.shape}"
        if np.array_equal(a, b):
            continue
        if b.dtype.kind == "S":
            return f"output {index} has other strings"
        wide = np.complex128 if b.dtype.kind == "c" else np.float64
        with np.errstate(invalid="ignore"):
            error = np.abs(a.astype(wide) - b.astype(wide))
            bad = ~(error <= atol + rtol * np.abs(b.astype(wide))) if atol or rtol else a != b
        if bad.any():
            return f"output {index}: {bad.sum()} of {b.size} differ, by up to {error.max():.3g}"
    return None
