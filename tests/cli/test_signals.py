"""A signal stops the command even where Python cannot raise an exception."""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, signal, time, weakref
from emma_cli.main import cli, main

def event(*_):
    {event}

class Finalized:
    __del__ = event

def work():
    {place}
    for _ in range({steps}):
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.callback = work
main()
"""
PLACES = ["ctypes.CFUNCTYPE(None)(event)()", "Finalized()", "weakref.finalize(set(), event)"]


def run(**parts):
    command = [sys.executable, "-c", PROGRAM.format(**parts), "task", "--help"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_in_a_callback_stops_the_command(place, name, code):
    result = run(event=f"signal.raise_signal(signal.{name})", place=place, steps=500)
    assert (result.returncode, result.stderr) == (code, "Interrupted.\n")


def test_another_error_in_a_callback_is_reported_and_stops_nothing():
    result = run(event="raise ValueError('bad finalizer')", place="Finalized()", steps=20)
    assert result.returncode == 0 and "ValueError: bad finalizer" in result.stderr
