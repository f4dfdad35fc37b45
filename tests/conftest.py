import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from leanpix import cli

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared():
    """The folder of outside models and pictures beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no shared folder beside the checkout")
    return folder


@pytest.fixture
def leanpix_cli(capfd):
    """Run a command line in this process."""

    def call(*arguments):
        capfd.readouterr()
        status = cli.run([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return call
