"""Tests of the Python package, the C library and `runecoral serve`. CONTRIBUTING.md says how to run them."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    library = tmp_path_factory.mktemp("stand-in") / "libedgetpu.so.1"
    source = ROOT / "runecoral-testing/c/stand_in_edgetpu.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-pthread", "-o", library, source], check=True)
    return library


@pytest.fixture
def with_device(stand_in, tmp_path):
    """Makes the environment of a process that has stand-in devices with these switches."""

    def environment(**switches):
        return {
            **os.environ,
            "RUNECORAL_LIBEDGETPU": str(stand_in),
            "RUNECORAL_SYSROOT": str(tmp_path / "root"),
            **{f"VIRTUAL_CORAL_{name}": str(value) for name, value in switches.items()},
        }

    return environment


@pytest.fixture(scope="session", autouse=True)
def no_real_device():
    os.environ["RUNECORAL_LIBEDGETPU"] = "/nonexistent"
    os.environ.pop("RUNECORAL_BACKEND", None)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with tarfile.open(ROOT / "tests/conformance/ops.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "ops"
