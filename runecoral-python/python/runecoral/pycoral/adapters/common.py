"""The input and the outputs of an image model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runecoral.interpreter import Interpreter

Image = TypeVar("Image")


def input_details(interpreter: Interpreter, key: str) -> Any:  # noqa: ANN401
    """One detail of the first input, such as its `shape`."""
    return interpreter.get_input_details()[0][key]


def input_size(interpreter: Interpreter) -> tuple[int, int]:
    """The width and height of the first input."""
    _batch, height, width, _channels = input_details(interpreter, "shape").tolist()
    return width, height


def input_tensor(interpreter: Interpreter) -> NDArray[Any]:
    """A view of the first input, as height, width and channels."""
    image: NDArray[Any] = interpreter.tensor(input_details(interpreter, "index"))()[0]
    return image


def output_tensor(interpreter: Interpreter, i: int) -> NDArray[Any]:
    """A view of output `i`."""
    details = interpreter.get_output_details()[i]
    return interpreter.tensor(details["index"])()


def set_input(interpreter: Interpreter, data: ArrayLike) -> None:
    """Copies an image of the input's size."""
    input_tensor(interpreter)[...] = data


def set_resized_input(
    interpreter: Interpreter, size: tuple[int, int], resize: Callable[[tuple[int, int]], Image]
) -> tuple[Image, tuple[float, float]]:
    """Fits an image of `size` into the input's top left corner, with zeros around it.

    `resize` gives the image at a width and height. The result is that image, and its scale along x and y.
    """
    room = input_size(interpreter)
    scale = min(room[0] / size[0], room[1] / size[1])
    width, height = (int(side * scale) for side in size)
    image = resize((width, height))
    target = input_tensor(interpreter)
    target[...] = 0
    target[:height, :width] = np.asarray(image).reshape(height, width, target.shape[-1])
    return image, (scale, scale)
