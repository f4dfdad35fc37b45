"""The kernels run under Triton's interpreter, or on a card with TRITON_INTERPRET=0."""

import importlib.util
import os

import numpy as np
import pytest

MODE = os.environ.get("TRITON_INTERPRET", "1")

if importlib.util.find_spec("triton") and importlib.util.find_spec("torch"):
    with pytest.MonkeyPatch.context() as patch:  # Triton reads the variable as it defines each kernel
        patch.setenv("TRITON_INTERPRET", MODE)
        import torch
        from triton.runtime import interpreter

        from leanpix.engine.cuda import devices
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def strict_memory(monkeypatch):
    """Show what a card would hide: memory starts as NaN, and a launch may touch only the tensors that it is given."""
    monkeypatch.setenv("TRITON_INTERPRET", MODE)
    spans = []
    call, run = interpreter.GridExecutor.__call__, devices.Interpreter.run

    def launch(executor, **arguments):
        given = [each for value in arguments.values() for each in (value if type(value) is tuple else [value])]
        spans[:] = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each in given if torch.is_tensor(each)]
        call(executor, **arguments)

    def checked(name, mask_place):
        access = getattr(interpreter.InterpreterBuilder, name)

        def check(builder, pointers, *rest):
            used = pointers.data[np.broadcast_to(rest[mask_place].data, pointers.data.shape)]
            if used.size:
                low, high = used.min(), used.max()
                assert any(start <= low and high < stop for start, stop in spans), "access out of bounds"
            return access(builder, pointers, *rest)

        monkeypatch.setattr(interpreter.InterpreterBuilder, name, check)

    def poisoned(device, program, inputs):
        with device.turn():
            program.inputs[0].untyped_storage().fill_(255)
        return run(device, program, inputs)

    checked("create_masked_load", 0)
    checked("create_masked_store", 1)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch)
    monkeypatch.setattr(devices.Interpreter, "run", poisoned)


@pytest.fixture
def interpreted():
    if MODE == "0":
        pytest.skip("needs the interpreter")
