"""What holds for the whole command line."""

import logging
import os
import re
import subprocess
import sys

import pytest

import leanpix
from leanpix import cli
from leanpix.cli import console
from tests.media import samples


def on_a_terminal(*arguments, **environment):
    """What a command writes to a terminal."""
    pty = pytest.importorskip("pty")
    master, terminal = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name} | environment
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment | {"TERM": "xterm"}):
        os.close(terminal)
        written = b""
        try:
            while block := os.read(master, 4096):
                written += block
        except OSError:  # how Linux reports that the other side has closed
            pass
    os.close(master)
    return written.decode()


COLOUR = re.compile(r"\x1b\[(\d+;)*[39]\d[;m]")
BAR = """
import sys, time
from leanpix.cli import console, progress
with console.showing_messages(quiet="quiet" in sys.argv), progress.progress("work", 600) as bar:
    while not bar._display and sys.stderr.isatty() and "quiet" not in sys.argv:
        time.sleep(0.01)
    for _ in range(3):
        time.sleep(0.01)
        bar.advance()
    bar.update(text="[red]name[/]")
"""


def test_the_bar_shows_time_left_on_a_terminal_only():
    shown = on_a_terminal("-c", BAR)
    assert re.search(r"work.*\d\d:\d\d.*\[red\]name\[/\]", shown)
    assert COLOUR.search(shown)
    assert not COLOUR.search(on_a_terminal("-c", BAR, NO_COLOR="1"))
    assert on_a_terminal("-c", BAR, "quiet") == ""
    assert subprocess.run([sys.executable, "-c", BAR], capture_output=True, check=True).stderr == b""


def test_help_has_no_colour_when_asked():
    assert not COLOUR.search(on_a_terminal("-m", "leanpix", "upscale", "--help", NO_COLOR="1"))


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_each_command_has_help_with_an_example(leanpix_cli, name):
    outcome = leanpix_cli(name, "--help")
    assert outcome.status == 0
    assert re.search(rf"^\s*leanpix {name}\b", outcome.out, re.MULTILINE)


def test_ctrl_c_gets_one_line(leanpix_cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("leanpix.batch.plan.plan", interrupt)
    outcome = leanpix_cli("upscale", "photo.png")
    assert (outcome.status, outcome.err) == (130, "leanpix: interrupted\n")


def test_an_empty_argument_is_not_taken_for_the_current_folder(leanpix_cli):
    outcome = leanpix_cli("upscale", "")
    assert (outcome.status, "empty" in outcome.err) == (2, True)


def test_version(leanpix_cli):
    assert leanpix_cli("--version").out.strip() == leanpix.__version__


def test_a_mistyped_command_gets_a_suggestion_on_one_line(leanpix_cli):
    outcome = leanpix_cli("upscael", "photo.png")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "Did you mean 'upscale'?" in outcome.err


@pytest.mark.parametrize("place", [0, 1, 3])
def test_quiet_stands_anywhere_and_leaves_only_errors(leanpix_cli, tmp_path, place):
    samples.photo().save(tmp_path / "a.png")
    arguments = ["upscale", tmp_path / "a.png", tmp_path / "missing.png"]
    outcome = leanpix_cli(*arguments[:place], "--quiet", *arguments[place:])
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)


def test_the_librarys_messages_are_plain_lines_and_cannot_steer_the_terminal(capsys):
    for quiet in (False, True):
        with console.showing_messages(quiet):
            logging.getLogger("leanpix").warning("a\x1b[2Jb\nc")
    assert capsys.readouterr() == ("", "a\\x1b[2Jb c\n")


def test_completion_works_in_bash(leanpix_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert leanpix_cli("--install-completion", "--shell", "bash", "-o", tmp_path / "script").status == 0
    ask = 'source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _leanpix; echo "${COMPREPLY[@]}"'
    for words, expected in ((["ups"], "upscale"), (["upscale", "--sca"], "--scale"), (["upscale", "--qui"], "--quiet")):
        done = subprocess.run(["bash", "-c", ask, "-", "leanpix", *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout.split() == [expected]
