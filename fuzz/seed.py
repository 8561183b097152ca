"""Fills fuzz/corpus from the operator corpus, and from any other models and label files that are named."""

import hashlib
import io
import json
import random
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

ROOT = Path(__file__).resolve().parent.parent
LONGEST = 16384
LONGEST_PROGRAM = 40960
LABELS = ["cat\ndog\n", "0 cat\n1 dog\n2 teddy bear\n", "\ufeff0:cat\r\n2;dog;\r\n"]
CLIENT_MESSAGES = [
    [b'{"model_request": true, "model_name": "a"}'],
    [b'{"model_data": true, "model_name": "a"}', b"TFL3"],
    [b'{"shape": [1, 3, 2, 2], "dtype": "float32"}', bytes(48)],
    [b'{"shape": [1, 2, 2, 3], "dtype": "uint8"}', bytes(12)],
]
MESSAGES = [b"\0", b"\2\1\0\0\0a\1", b"\3\1\0\0\0c\1\0\0\0" + bytes(17), b"\1\1\0\0\0\1\1\0\0\0a"]


def save(target: str, contents: bytes) -> None:
    folder = ROOT / "fuzz/corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    if len(contents) <= (LONGEST_PROGRAM if target == "edgetpu_program" else LONGEST):
        (folder / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


def models() -> Iterator[bytes]:
    with tarfile.open(ROOT / "tests/conformance/ops.tar.gz") as archive:
        for member in archive:
            if member.name.endswith(".tflite") and (file := archive.extractfile(member)):
                yield file.read()
    yield (ROOT / "runecoral-cli/assets/digits.tflite").read_bytes()
    yield from (Path(name).read_bytes() for name in sys.argv[1:] if name.endswith(".tflite"))


def archive_of(name: str, text: str) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return file.getvalue()


def zeromq_message(frames: list[bytes]) -> bytes:
    return b"".join(bytes([count < len(frames), len(frame)]) + frame for count, frame in enumerate(frames, 1))


def main() -> None:
    for contents in models():
        save("model", contents)
        save("load_and_run", contents)
        model = schema.ModelT.InitFromPackedBuf(contents)
        for operator in (operator for graph in model.subgraphs for operator in graph.operators or []):
            if operator.customOptions is not None:
                save("custom_options", bytes(operator.customOptions))
                if model.operatorCodes[operator.opcodeIndex].customCode == b"edgetpu-custom-op":
                    save("edgetpu_program", bytes(operator.customOptions))
        for entry in model.metadata or []:
            if (data := model.buffers[entry.buffer].data) is not None:
                save("metadata", bytes(data))
    for text in LABELS + [Path(name).read_text() for name in sys.argv[1:] if name.endswith(".txt")]:
        save("labels", text.encode())
        save("metadata", archive_of("labels.txt", text))
    export = json.dumps({"author": "Ultralytics", "task": "detect", "names": {"0": "cat", "1": "dog"}})
    for name in ("metadata.json", "temp_meta.txt"):
        save("metadata", archive_of(name, export))
    for message in MESSAGES:
        save("worker_messages", message)
    for frames in CLIENT_MESSAGES:
        save("serve_messages", zeromq_message([b"", *frames]))
    save(
        "serve_messages",
        b"\xff" + bytes(8) + b"\x7f\x03\x00NULL" + bytes(48) + b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ",
    )
    for seed in range(500):
        save("layers", random.Random(seed).randbytes(256))
        save("edgetpu_program", random.Random(seed).randbytes(5))


if __name__ == "__main__":
    main()
