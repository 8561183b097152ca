"""The results of an SSD detector."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from runecoral.interpreter import Interpreter
from runecoral.pycoral.adapters.common import input_size


class BBox(NamedTuple):
    """A rectangle, by its corners."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float

    @property
    def width(self) -> float:
        return self.xmax - self.xmin

    @property
    def height(self) -> float:
        return self.ymax - self.ymin

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def valid(self) -> bool:
        """Whether no side is negative."""
        return min(self.width, self.height) >= 0

    def scale(self, sx: float, sy: float) -> BBox:
        return BBox(self.xmin * sx, self.ymin * sy, self.xmax * sx, self.ymax * sy)

    def translate(self, dx: float, dy: float) -> BBox:
        return BBox(self.xmin + dx, self.ymin + dy, self.xmax + dx, self.ymax + dy)

    def map(self, f: Callable[[float], float]) -> BBox:
        return BBox._make(f(coordinate) for coordinate in self)

    @staticmethod
    def intersect(a: BBox, b: BBox) -> BBox:
        """What both cover. It is not `valid` if they are apart."""
        return BBox(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))

    @staticmethod
    def union(a: BBox, b: BBox) -> BBox:
        """The smallest box around both."""
        return BBox(*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:]))

    @staticmethod
    def iou(a: BBox, b: BBox) -> float:
        """The area that both cover, over the area that either does."""
        both = BBox.intersect(a, b)
        either = a.area + b.area - both.area
        return both.area / either if both.valid and either else 0.0


class Object(NamedTuple):
    """A detection."""

    id: int
    score: float
    bbox: BBox


def _postprocessed(interpreter: Interpreter) -> list[NDArray[Any]]:
    """Boxes, classes, scores and their count, whose order depends on the converter."""
    signatures = list(interpreter._get_full_signature_list().values())
    if len(signatures) > 1:
        raise ValueError("a detector must have at most one signature")
    if signatures:
        indices = [index for _name, index in sorted(signatures[0]["outputs"].items(), reverse=True)]
    else:
        indices = [details["index"] for details in interpreter.get_output_details()]
    if len(indices) < 4:
        raise ValueError("the model does not end in SSD's post-processing, which has four outputs")
    outputs = [interpreter.get_tensor(index) for index in indices[-4 if signatures else 0 :][:4]]
    if outputs[3].size == 1:
        return outputs
    scores, boxes, count, classes = outputs
    return [boxes, classes, scores, count]


def get_objects(
    interpreter: Interpreter, score_threshold: float = -math.inf, image_scale: tuple[float, float] = (1.0, 1.0)
) -> list[Object]:
    """The objects of the last inference, in pixels of an image that was scaled by `image_scale` for the input."""
    boxes, classes, scores, count = _postprocessed(interpreter)
    width, height = input_size(interpreter)
    objects = []
    for row, score in enumerate(scores[0][: int(count.item())].tolist()):
        if score >= score_threshold:
            top, left, bottom, right = boxes[0][row].tolist()
            box = BBox(left, top, right, bottom).scale(width / image_scale[0], height / image_scale[1])
            objects.append(Object(int(classes[0][row]), score, box.map(int)))
    return objects
