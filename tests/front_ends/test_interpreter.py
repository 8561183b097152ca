"""`runecoral.Interpreter`"""

import gc
import json
import os
import subprocess
import sys
import textwrap
import threading
from importlib import metadata

import models
import numpy as np
import pytest
import runecoral
from ai_edge_litert import interpreter as litert
from runecoral import Interpreter, load_delegate


def allocated(content, **options):
    interpreter = Interpreter(model_content=content, **options)
    interpreter.allocate_tensors()
    return interpreter


def floats(*rows):
    return np.array(rows, np.float32)


def run_python(script, environment, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stderr
    return finished


def run_case(interpreter, case):
    details = interpreter.get_input_details()
    inputs = [np.load(case / f"input_{number}.npy") for number in range(len(details))]
    for found, value in zip(details, inputs, strict=True):
        interpreter.resize_tensor_input(found["index"], value.shape)
    interpreter.allocate_tensors()
    for found, value in zip(details, inputs, strict=True):
        interpreter.set_tensor(found["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(found["index"]) for found in interpreter.get_output_details()]


def test_every_operator_case_has_the_details_and_values_that_it_has_in_litert(corpus):
    cases = sorted(path.parent for path in corpus.glob("*/*/model.tflite"))
    assert len(cases) > 2000
    for case in cases:
        ours = Interpreter(case / "model.tflite")
        theirs = litert.Interpreter(str(case / "model.tflite"))
        np.testing.assert_equal(ours.get_input_details(), theirs.get_input_details(), err_msg=str(case))
        np.testing.assert_equal(ours.get_output_details(), theirs.get_output_details(), err_msg=str(case))
        limits = json.loads((case / "case.json").read_text())
        for number, value in enumerate(run_case(ours, case)):
            expected = np.load(case / f"expected_{number}.npy")
            assert value.shape == expected.shape, case
            if expected.dtype.kind == "S":
                assert value.tolist() == expected.tolist(), case
            else:
                assert value.dtype == expected.dtype, case
                np.testing.assert_allclose(value, expected, limits["rtol"], limits["atol"], err_msg=str(case))


def test_a_view_is_the_tensor_and_a_copy_is_not():
    interpreter = allocated(models.plus_one())
    interpreter.tensor(0)()[0] = [1, 2]
    interpreter.invoke()
    copy = interpreter.get_tensor(2)
    interpreter.set_tensor(0, floats([5, 0, 6, 0])[:, ::2])
    interpreter.invoke()
    assert copy.tolist() == [[2, 3]]
    assert interpreter.tensor(2)().tolist() == [[6, 7]]
    assert not interpreter.tensor(1)().flags.writeable


def test_a_view_blocks_changes_and_outlives_its_interpreter():
    interpreter = allocated(models.plus_one())
    interpreter.set_tensor(0, floats([3, 4]))
    part = interpreter.tensor(0)()[0, 1:]
    for call in interpreter.invoke, interpreter.allocate_tensors:
        with pytest.raises(RuntimeError, match="at least 1 reference"):
            call()
    with pytest.raises(RuntimeError, match="at least 1 reference"):
        interpreter.resize_tensor_input(0, [9, 2])
    del interpreter, call
    gc.collect()
    others = [allocated(models.plus_one()) for _ in range(20)]
    assert part.tolist() == [4] and len(others) == 20


def test_a_resize_takes_effect_when_tensors_are_allocated():
    interpreter = allocated(models.plus_one())
    interpreter.resize_tensor_input(0, [2, 2], strict=True)
    with pytest.raises(RuntimeError, match="not ready"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, floats([1, 2], [3, 4]))
    interpreter.invoke()
    assert interpreter.get_tensor(2).tolist() == [[2, 3], [4, 5]]
    with pytest.raises(RuntimeError, match="strict"):
        interpreter.resize_tensor_input(0, [2, 3], strict=True)


@pytest.mark.parametrize(
    "misuse, phrase",
    [
        (lambda it: it.set_tensor(0, np.zeros((1, 2))), "f64"),
        (lambda it: it.set_tensor(0, floats([1, 2, 3])), "shapes differ"),
        (lambda it: it.set_tensor(0, np.array([["a", "b"]])), "string"),
        (lambda it: it.set_tensor(0, np.array([[None, None]])), "str or bytes"),
        (lambda it: it.set_tensor(1, floats(1)), "constant"),
        (lambda it: it.get_tensor(3), "Invalid tensor index"),
        (lambda it: it.get_tensor(-1), "Invalid tensor index"),
        (lambda it: it.get_tensor_details(1), "out of range"),
        (lambda it: it.resize_tensor_input(0, [-1, 2]), "negative"),
        (lambda it: it.resize_tensor_input(0, [2**40, 2]), "cannot be"),
        (lambda it: it.get_signature_runner(), "0 Signatures"),
        (lambda it: Interpreter("absent.tflite"), "Could not open 'absent.tflite'"),
        (lambda it: Interpreter(model_content=b"junk"), "not a valid"),
        (lambda it: Interpreter(), "must be specified"),
        (lambda it: Interpreter(model_content=models.plus_one(), num_threads=0), "num_threads"),
        (lambda it: load_delegate("libedgetpu.so.1", {"device": "gpu"}), "gpu"),
        (lambda it: load_delegate("libteflon.so"), "only the Edge TPU"),
    ],
)
def test_misuse_is_a_value_error_that_names_its_cause(misuse, phrase):
    with pytest.raises(ValueError, match=phrase):
        misuse(allocated(models.plus_one()))


def test_an_unknown_operator_fails_the_allocation():
    interpreter = Interpreter(model_content=models.unknown_operator())
    assert interpreter._get_ops_details()[0]["op_name"] == "Mystery"
    with pytest.raises(RuntimeError, match="Mystery"):
        interpreter.allocate_tensors()


def test_strings_go_in_as_text_or_bytes_and_come_out_as_bytes():
    interpreter = allocated(models.pick_words())
    for words in np.array(["é", "b", "coral"]), np.array(["é".encode(), b"", b"coral"], object):
        interpreter.set_tensor(0, words)
        interpreter.invoke()
        assert interpreter.get_tensor(2).tolist() == [b"coral", "é".encode()]


def test_signature_runners_resize_themselves():
    interpreter = Interpreter(model_content=models.two_signatures())
    assert interpreter.get_signature_list()["triple"] == {"inputs": ["x"], "outputs": ["y"]}
    add, triple = map(interpreter.get_signature_runner, ["add", "triple"])
    assert triple(x=floats([1, 2], [3, 4]))["y"].tolist() == [[3, 6], [9, 12]]
    assert add(x=floats([1, 2]))["y"].tolist() == [[2, 3]]
    assert triple.get_output_details()["y"]["shape"].tolist() == [2, 2]
    with pytest.raises(ValueError, match="Invalid Input name"):
        add(z=floats([1, 2]))


def test_another_thread_runs_during_an_inference():
    interpreter = allocated(models.slow_product())
    ran = threading.Event()
    start = threading.Event()
    thread = threading.Thread(target=lambda: start.wait() and ran.set())
    thread.start()
    # Now the GIL changes hands only where it is given up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        start.set()
        for _ in range(200):
            interpreter.invoke()
            if ran.is_set():
                break
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_without_a_device_the_model_falls_back_with_one_warning(tmp_path, caplog):
    delegate = load_delegate("libedgetpu.so.1.0", {"device": "usb:0"})
    interpreter = Interpreter(models.compiled_pair(tmp_path), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    frame = np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3)
    for _ in range(3):
        interpreter.set_tensor(0, frame)
        interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(1), frame[:, ::-1])
    assert (interpreter.backend, interpreter.device) == ("cpu", None)
    assert "/nonexistent" in interpreter.fallback_reason
    assert [record.levelname for record in caplog.records if "falling back" in record.message] == ["WARNING"]


def test_an_unplugged_device_costs_no_frame(tmp_path, with_device):
    script = """
        import sys, numpy as np, runecoral
        interpreter = runecoral.Interpreter(sys.argv[1])
        interpreter.allocate_tensors()
        for shade in range(4):
            frame = np.arange(shade, shade + 12, dtype=np.uint8).reshape(1, 2, 2, 3)
            interpreter.tensor(0)()[...] = frame
            interpreter.invoke()
            print(interpreter.backend, (interpreter.get_tensor(1) == frame[:, ::-1]).all())
    """
    finished = run_python(script, with_device(UNPLUG_AFTER=3), models.compiled_pair(tmp_path))
    assert finished.stdout.splitlines() == ["edgetpu False"] * 3 + ["cpu True"]


def test_forked_processes_get_their_own_answers(tmp_path, with_device):
    script = """
        import os, sys, numpy as np, runecoral
        interpreter = runecoral.Interpreter(sys.argv[1], num_threads=2)
        interpreter.allocate_tensors()
        def answer(shade):
            interpreter.set_tensor(0, np.full((1, 2, 2, 3), shade, np.uint8))
            interpreter.invoke()
            return interpreter.get_tensor(1).tobytes()
        on_device = [answer(shade) for shade in range(200)]
        assert interpreter.backend == "edgetpu"
        child = os.fork()
        for shade in range(200) if child else reversed(range(200)):
            found = answer(shade)
            assert found == (on_device[shade] if interpreter.device else bytes([shade] * 12))
        print("done", flush=True)
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """
    assert run_python(script, with_device(), models.compiled_pair(tmp_path)).stdout == "done\ndone\n"


def test_the_wheel_has_the_command_and_shadows_no_package():
    command = os.path.join(os.path.dirname(sys.executable), "runecoral")
    assert "3 (class 3)" in subprocess.check_output([command, "classify"], text=True)
    assert subprocess.run([command, "inspect", "absent.tflite"], capture_output=True).returncode == 1
    assert metadata.version("runecoral") == runecoral.__version__
    assert [need[:5] for need in metadata.requires("runecoral")] == ["numpy"]
    provided = [name for name, owners in metadata.packages_distributions().items() if "runecoral" in owners]
    assert provided == ["runecoral"]


def test_the_second_wheel_gives_the_old_names():
    import pycoral.adapters.detect
    import tflite_runtime.interpreter
    from pycoral.utils.edgetpu import make_interpreter

    assert tflite_runtime.interpreter.Interpreter is Interpreter
    assert pycoral.adapters.detect is runecoral.pycoral.adapters.detect
    assert isinstance(make_interpreter(models.plus_one()), Interpreter)
