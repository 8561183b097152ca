"""Stands in for `tflite_runtime.interpreter` and `ai_edge_litert.interpreter`."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runecoral import _native, _tensors
from runecoral._tensors import Details


class OpResolverType(enum.Enum):
    """LiteRT's choices of kernels. All give the same ones here, whose integers equal `BUILTIN_REF`'s."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    """The options of the Edge TPU's delegate. No device is looked for until a model is loaded."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> None:
        if "edgetpu" not in os.path.basename(library).lower():
            raise ValueError("runecoral has only the Edge TPU's delegate, libedgetpu")
        self._options = _native.EdgeTpuOptions({str(name): str(value) for name, value in (options or {}).items()})


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Delegate:
    """The Edge TPU's delegate, even with no device or no libedgetpu. The options are `device` and `Performance`."""
    try:
        return Delegate(library, options)
    except ValueError as error:
        raise ValueError(f"Failed to load delegate from {library}: {error}") from None


class Interpreter:
    """A model that runs on a Coral if it is compiled for one and there is one, and else on the CPU.

    Bad arguments raise `ValueError`. A model that cannot be allocated or run raises `RuntimeError`.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        """The last five arguments tune parts that only LiteRT has, and change nothing."""
        if not isinstance(experimental_op_resolver_type, OpResolverType):
            raise ValueError(f"Unrecognized passed in op resolver type: {experimental_op_resolver_type}")
        self._native = _native.Interpreter(
            _model_source(model_path, model_content),
            threads=_thread_count(num_threads),
            options=_delegate_options(experimental_delegates or []),
            preserve_all_tensors=bool(experimental_preserve_all_tensors),
        )

    @property
    def backend(self) -> str:
        """What runs the model now: `edgetpu`, `cpu` or `tflite`."""
        return self._native.status()["backend"]

    @property
    def device(self) -> str | None:
        """The path of the Edge TPU that runs the model, if one does."""
        return self._native.status()["device"]

    @property
    def fallback_reason(self) -> str | None:
        """Why a compiled model is running on the CPU, if it is."""
        return self._native.status()["fallback_reason"]

    def allocate_tensors(self) -> None:
        """Plans the model for the shapes of its inputs. It is needed at first, and after a resize."""
        self._native.require_no_views()
        self._native.allocate(0)

    def invoke(self) -> None:
        """Runs the model, without holding the GIL."""
        self._native.invoke_without_views()

    def reset_all_variables(self) -> None:
        """Clears the state of recurrent layers."""
        self._native.reset_variables()

    def get_input_details(self) -> list[Details]:
        """The name, index, shape, type and quantization of each input."""
        return [self._get_tensor_details(index) for index in self._native.inputs()]

    def get_output_details(self) -> list[Details]:
        """The name, index, shape, type and quantization of each output."""
        return [self._get_tensor_details(index) for index in self._native.outputs()]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """The same for every tensor of a subgraph."""
        count = self._native.tensor_count(_subgraph(subgraph_index))
        return [self._get_tensor_details(index, subgraph_index) for index in range(count)]

    def num_subgraphs(self) -> int:
        """How many subgraphs the model has."""
        return self._native.subgraph_count()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copies `value`, which must have the tensor's type and shape."""
        _tensors.write(self._native, 0, tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an input, an output or a constant; or of any tensor, if all are preserved."""
        return _tensors.copy(self._native, _subgraph(subgraph_index), tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives a view of the tensor. While a view lives, the model cannot be invoked or resized."""
        return lambda: _tensors.view(self._native, tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Gives an input another shape. If `strict`, only the axes that `shape_signature` has as -1 may change."""
        self._native.require_no_views()
        sizes = np.array(tensor_size, np.int64)
        if sizes.ndim != 1 or (sizes < 0).any():
            raise ValueError(f"a shape is a list of sizes that are not negative, and {tensor_size!r} is not")
        if strict:
            self._native.resize_strictly(_tensors.index_of(input_index), sizes.tolist())
        else:
            self._native.resize(0, _tensors.index_of(input_index), sizes.tolist())

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's `inputs` and `outputs`."""
        signatures = self._get_full_signature_list().items()
        return {key: {role: list(names) for role, names in signature.items()} for key, signature in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A function that runs a signature. The key may be left out if the model has only one."""
        if signature_key is None:
            keys = list(self._native.signatures())
            if len(keys) != 1:
                raise ValueError(f"signature_key is None and model has {len(keys)} Signatures: {keys}")
            signature_key = keys[0]
        return SignatureRunner(self, signature_key)

    # LiteRT keeps the rest private, but pycoral and tools for inspecting models call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        signatures = self._native.signatures().items()
        return {key: {"inputs": found["inputs"], "outputs": found["outputs"]} for key, found in signatures}

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        return _tensors.details(self._native, _subgraph(subgraph_index), tensor_index)

    def _get_ops_details(self) -> list[Details]:
        def types(indices: Sequence[int | None]) -> list[type]:
            return [self._get_tensor_details(index)["dtype"] for index in indices if index is not None]

        return [
            {
                "index": position,
                "op_name": node["operator"],
                "inputs": np.array([-1 if index is None else index for index in node["inputs"]], np.int32),
                "outputs": np.array(node["outputs"], np.int32),
                "operand_types": types(node["inputs"]),
                "result_types": types(node["outputs"]),
            }
            for position, node in enumerate(self._native.nodes())
        ]


class InterpreterWithCustomOps(Interpreter):
    """An `Interpreter`. Operators that are written for TensorFlow Lite cannot be registered."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **arguments: Any) -> None:  # noqa: ANN401
        if custom_op_registerers:
            raise ValueError("runecoral cannot register operators that are written for TensorFlow Lite")
        super().__init__(**arguments)


class SignatureRunner:
    """One entry point of a model. All share the model's variables."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        self._native = interpreter._native
        signatures = self._native.signatures()
        if signature_key not in signatures:
            raise ValueError(f"Invalid signature_key provided: {signature_key!r} is none of {list(signatures)}")
        signature = signatures[signature_key]
        self._subgraph = signature["subgraph"]
        self._inputs = signature["inputs"]
        self._outputs = signature["outputs"]

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Resizes to the inputs, runs, and returns a copy of each output."""
        if len(inputs) != len(self._inputs):
            raise ValueError(f"Invalid number of inputs provided: {list(inputs)} for {list(self._inputs)}")
        for name, value in inputs.items():
            if name not in self._inputs:
                raise ValueError(f"Invalid Input name ({name}): the signature has {list(self._inputs)}")
            self._native.resize(self._subgraph, self._inputs[name], list(np.shape(value)))
        self._native.allocate(self._subgraph)
        for name, value in inputs.items():
            _tensors.write(self._native, self._subgraph, self._inputs[name], value)
        self._native.invoke(self._subgraph)
        return {name: _tensors.copy(self._native, self._subgraph, index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        """The details of each input, by name."""
        return self._describe(self._inputs)

    def get_output_details(self) -> dict[str, Details]:
        """The details of each output, by name."""
        return self._describe(self._outputs)

    def _describe(self, tensors: dict[str, int]) -> dict[str, Details]:
        return {name: _tensors.details(self._native, self._subgraph, index) for name, index in tensors.items()}


def _subgraph(index: int) -> int:
    return _tensors.index_of(index, "subgraph_index is out of range")


def _model_source(path: str | os.PathLike[str] | None, content: bytes | None) -> str | bytes:
    if path and content:
        raise ValueError("Give `model_path` or `model_content`, not both.")
    if path:
        return os.fsdecode(path)
    if content:
        return bytes(memoryview(content))
    raise ValueError("`model_path` or `model_content` must be specified.")


def _thread_count(wanted: int | None) -> int:
    if wanted is None:
        return 1
    if not isinstance(wanted, int):
        raise ValueError("type of num_threads should be int")
    if wanted < 1:
        raise ValueError("num_threads should >= 1")
    # Threads beyond the cores would only wait for each other.
    return min(wanted, os.cpu_count() or 1)


def _delegate_options(delegates: Sequence[Delegate]) -> _native.EdgeTpuOptions | None:
    if not all(isinstance(delegate, Delegate) for delegate in delegates):
        raise ValueError("a delegate must come from runecoral's own load_delegate")
    return delegates[0]._options if delegates else None
