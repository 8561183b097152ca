"""Runs the segments of a model at once, each in a thread."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from runecoral.interpreter import Interpreter

Tensors = dict[str, NDArray[Any]]
# A request, the reason why it failed, or the end of all requests.
_Item = Union[Tensors, Exception, None]


def _run_segment(interpreter: Interpreter, tensors: Tensors) -> Tensors:
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], tensors[details["name"]])
    interpreter._native.invoke(0)
    outputs = interpreter.get_output_details()
    return {**tensors, **{details["name"]: interpreter.get_tensor(details["index"]) for details in outputs}}


def _serve(interpreter: Interpreter, source: queue.Queue[_Item], target: queue.Queue[_Item]) -> None:
    while (item := source.get()) is not None:
        if isinstance(item, dict):
            try:
                item = _run_segment(interpreter, item)
            except (RuntimeError, ValueError, MemoryError) as error:
                item = error
        target.put(item)
    target.put(None)


def _limit(items: queue.Queue[_Item], size: int) -> None:
    with items.not_full:
        items.maxsize = size
        items.not_full.notify_all()


def _abandon(queues: Sequence[queue.Queue[_Item]]) -> None:
    for items in queues:
        _limit(items, 0)
    queues[0].put(None)


class PipelinedModelRunner:
    """Takes requests with `push`, and gives their results in order with `pop`."""

    def __init__(self, interpreters: Sequence[Interpreter]) -> None:
        """`interpreters` are the allocated segments, in order. Each finds its inputs by name among earlier tensors."""
        if not interpreters:
            raise ValueError("a pipeline needs at least one interpreter")
        self._interpreters = interpreters
        self._inputs = {details["name"]: details for details in interpreters[0].get_input_details()}
        self._output_names = [details["name"] for details in interpreters[-1].get_output_details()]
        known = set(self._inputs)
        for number, interpreter in enumerate(interpreters):
            if missing := {details["name"] for details in interpreter.get_input_details()} - known:
                raise ValueError(f"segment {number} takes {sorted(missing)}, which no segment before it gives")
            known.update(details["name"] for details in interpreter.get_output_details())

        self._is_closed = False
        # A queue between two segments is short, so that a limit at either end holds the whole pipeline back.
        sizes = [0] + [2] * (len(interpreters) - 1) + [0]
        self._queues: list[queue.Queue[_Item]] = [queue.Queue(size) for size in sizes]
        for stage in zip(interpreters, self._queues, self._queues[1:]):
            threading.Thread(target=_serve, args=stage, name="runecoral-stage", daemon=True).start()
        weakref.finalize(self, _abandon, self._queues)

    def interpreters(self) -> Sequence[Interpreter]:
        """The segments."""
        return self._interpreters

    def set_input_queue_size(self, size: int) -> None:
        """Makes `push` wait while this many requests do. There is no limit at first."""
        _limit(self._queues[0], size)

    def set_output_queue_size(self, size: int) -> None:
        """Makes the last segment wait while this many results do. There is no limit at first."""
        _limit(self._queues[-1], size)

    def push(self, input_tensors: Mapping[str, NDArray[Any]]) -> None:
        """Queues a copy of the first segment's inputs, by name. An empty request ends the pipeline."""
        if self._is_closed:
            raise RuntimeError("Pipeline was turned off before.")
        if not input_tensors:
            self._is_closed = True
            self._queues[0].put(None)
            return
        if set(input_tensors) != set(self._inputs):
            raise ValueError(f"the inputs are {sorted(self._inputs)}, not {sorted(input_tensors)}")
        request = {}
        for name, array in input_tensors.items():
            details = self._inputs[name]
            if not isinstance(array, np.ndarray) or array.dtype != details["dtype"]:
                raise ValueError(f"{name} must be a NumPy array of {details['dtype'].__name__}")
            request[name] = array.reshape(details["shape"]).copy()
        self._queues[0].put(request)

    def pop(self) -> Tensors | None:
        """Waits for the oldest result, which has the last segment's outputs by name. After the last comes `None`."""
        item = self._queues[-1].get()
        if item is None:
            self._queues[-1].put(None)
            return None
        if isinstance(item, Exception):
            raise RuntimeError(str(item)) from item
        return {name: item[name] for name in self._output_names}
