"""Label files."""

from __future__ import annotations

import os
import re

_NUMBERED = re.compile(r"([0-9]+)[:\s]+(.*)")


def read_label_file(file_path: str | os.PathLike[str]) -> dict[int, str]:
    """The label of each class. A line is a label, with or without its class's number in front."""
    labels = {}
    with open(file_path, encoding="utf-8-sig") as lines:
        for position, line in enumerate(map(str.strip, lines)):
            if numbered := _NUMBERED.fullmatch(line):
                labels[int(numbered[1])] = numbered[2]
            elif line or position not in labels:
                labels[position] = line
    return labels
