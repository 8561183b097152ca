"""librunecoral.so"""

import os
import re
import subprocess
from pathlib import Path

import models
import pytest
from conftest import ROOT

LIBRARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/librunecoral.so"
HEADER = ROOT / "runecoral-capi/include/runecoral_tflite.h"
EXAMPLE = ROOT / "runecoral-capi/examples/top_class.c"
VALGRIND = [
    "valgrind",
    "--quiet",
    "--error-exitcode=9",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect",
]


def build(source, folder, library=LIBRARY, flags=()):
    program = folder / "program"
    link = [f"-L{library.parent}", f"-l:{library.name}", f"-Wl,--enable-new-dtags,-rpath,{library.parent}"]
    warnings = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", "-g", *warnings, *flags, f"-I{HEADER.parent}", "-o", program, source, *link], check=True)
    return program


def run(command, environment=None):
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.fixture
def api_test(tmp_path):
    (tmp_path / "sum.tflite").write_bytes(models.plus_one())
    (tmp_path / "words.tflite").write_bytes(models.pick_words())
    program = build(Path(__file__).parent / "c/api.c", tmp_path)
    return [program, tmp_path / "sum.tflite", tmp_path / "words.tflite", models.compiled_pair(tmp_path)]


@pytest.fixture
def pixels(tmp_path):
    (tmp_path / "pixels").write_bytes(bytes([0, 192] + [9] * 10))
    return tmp_path / "pixels"


def test_the_header_declares_exactly_what_is_exported():
    exported = run(["nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY]).stdout.split()
    declared = re.findall(r"\b((?:TfLite|edgetpu_|runecoral_)\w+)\(", HEADER.read_text())
    # The C runtime inside it calls these.
    assert {name for name in exported if not name.startswith("runecoral_host_")} == set(declared)


def test_use_and_misuse_are_clean_under_valgrind(api_test):
    assert run(VALGRIND + api_test).stdout == "none cpu cpu cpu"


def test_pointers_stay_good_when_the_device_is_unplugged(api_test, with_device):
    assert run(api_test, with_device(DEVICES=2, UNPLUG_AFTER=2)).stdout == "2-2 edgetpu edgetpu cpu"


def test_the_example_is_clean_under_valgrind(tmp_path, pixels):
    finished = run([*VALGRIND, build(EXAMPLE, tmp_path), models.compiled_pair(tmp_path), pixels])
    assert finished.stdout == "class 7: 0.750\non the cpu\n"


def test_it_never_calls_itself_in_place_of_the_libraries_that_it_stands_for(tmp_path, pixels):
    command = [build(EXAMPLE, tmp_path), models.compiled_pair(tmp_path), pixels]
    finished = run(command, {**os.environ, "RUNECORAL_LIBEDGETPU": str(LIBRARY)})
    assert "runecoral's own library" in finished.stderr
    environment = {**os.environ, "RUNECORAL_BACKEND": "tflite", "RUNECORAL_LIBTFLITE": str(LIBRARY)}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 1 and "runecoral's own library" in finished.stderr


@pytest.mark.skipif("RUNECORAL_TEST_LIBTFLITE" not in os.environ, reason="it needs RUNECORAL_TEST_LIBTFLITE")
def test_a_program_that_was_linked_against_googles_library_runs_unchanged(tmp_path, pixels):
    google = Path(os.environ["RUNECORAL_TEST_LIBTFLITE"])
    (tmp_path / "own.c").write_text(
        f'#include "{HEADER}"\n#define runecoral_backend(interpreter) TfLiteVersion()\n#include "{EXAMPLE}"'
    )
    models.compiled_pair(tmp_path)
    command = [build(tmp_path / "own.c", tmp_path, google), tmp_path / "model.tflite", pixels]
    assert run(command).stdout == "class 7: 0.750\non the 2.9.0\n"

    (tmp_path / google.name).symlink_to(LIBRARY)
    finished = run(command, {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)})
    assert finished.stdout.startswith("class 7: 0.750\non the 2.9.0+runecoral")
    assert finished.stderr == ""
