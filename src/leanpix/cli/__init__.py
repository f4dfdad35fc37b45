"""The command line. Each command is a typed function in a module of its name, imported only when called."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter, UnknownCommandError

from leanpix import __version__
from leanpix.cli.console import complain, showing_messages
from leanpix.errors import LeanpixError, UsageError, unknown_name

COMMANDS = {
    "optimize": "Rewrite ONNX models to run faster, verified to give the same outputs.",
    "check": "Name the nodes of a model that an NPU would hand to the CPU.",
    "verify": "Check that two ONNX models give the same outputs.",
    "targets": "List the NPUs that check and optimize know.",
    "upscale": "Enlarge pictures, folders and video.",
    "masks": "Draw where the network spends its work on a picture.",
    "eval": "Score a model on a folder of pictures: PSNR, SSIM, work and time.",
    "train": "Train SMSR on a folder of pictures.",
    "export": "Write an SMSR checkpoint as ONNX.",
    "demo": "Upscale a test card, to see that everything works.",
}
_QUIET = Parameter(alias="-q", help="Show only errors and what you asked to see.", show_default=False)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status: 0 done, 1 an input or check failed, 2 a wrong call."""
    app = App(
        name="leanpix",
        help="Fast image models on edge devices.",
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for place, (name, summary) in enumerate(COMMANDS.items()):
        # The summary lists a command without importing it, but would hide the docstring in its own --help.
        app.command(
            f"leanpix.cli.{name}:command", name=name, help=None if name in arguments else summary, sort_key=place
        )
    app.register_install_completion_command(help="Set up tab completion for bash, zsh, fish or PowerShell.")
    app.meta.suppress_keyboard_interrupt = False

    @app.meta.default
    def launch(
        *words: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        quiet: Annotated[bool, _QUIET] = False,
    ) -> int | None:
        if "" in words:  # as a path it would mean the whole current folder
            raise UsageError("an argument is empty; is a shell variable not set?")
        with showing_messages(quiet):
            return app(words, exit_on_error=False, print_error=False)

    try:
        return app.meta(list(arguments), exit_on_error=False, print_error=False) or 0
    except UnknownCommandError as error:
        complain(unknown_name("command", (error.unused_tokens or [""])[0], COMMANDS))
        return 2
    except (CycloptsError, UsageError) as error:
        complain(error)
        return 2
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes stdout at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except MemoryError:
        complain("there is not enough memory")
        return 1
    except (LeanpixError, OSError) as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        complain("interrupted")
        return 130


def main() -> NoReturn:
    """The `leanpix` program."""
    # Imports make many objects and no garbage: looking for it, on the way and at exit, was 0.16 s of `upscale`.
    gc.set_threshold(50_000)
    status = run(sys.argv[1:])
    if "torch" not in sys.modules:  # Triton reports what was not collected as leaks
        gc.freeze()
    sys.exit(status)
