"""A small pickle does little work, whatever it says."""

import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from emma.errors import CaptureError
from emma.recordings.catalog import pickles
from emma.recordings.catalog.pickles import load_plain
from support import emma

LONG = struct.pack("<Q", 1 << 31)
TEXT = b"X" + struct.pack("<I", 100_000) + b"x" * 100_000
ARRAY = pickle.dumps(np.zeros(3, "f4"), 3)[2:-1]
DAMAGED = {
    "deep key": (b"})" + b"\x85" * 5000 + b"K\x01s", "nested too deeply"),
    "deep member": (b"()" + b"\x85" * 5000 + b"\x91", "nested too deeply"),
    "doubling key": (b"})" + b"2\x86" * 80 + b"K\x01s", "nested too deeply"),
    "long key": (b"}" + TEXT + b"K\x01s", "too long"),
    "many keys": (b"(" + b"K\x01" * 18_000 + b"d", "over 8,192 keys"),
    "many objects": (b"\x8f" * 30_000, "far more objects"),
    "memo": (b"}r" + struct.pack("<I", 1 << 30), "a reference numbered far beyond"),
    "memo in text": (b"}p1073741824\n", "a reference numbered far beyond"),
    "bytes": (b"\x8e" + LONG, "ends too early"),
    "bytearray": (b"\x96" + LONG, "ends too early"),
    "frame": (b"\x95" + LONG, "ends too early"),
    "copies": (b"c_codecs\nencode\nq\x00" + TEXT + b"N\x86q\x01" + b"h\x00h\x01R" * 2000, "the same bytes"),
    "shape": (ARRAY.replace(b"K\x03\x85", b"J\xff\xff\xff\x7f\x85"), "shape does not fit"),
    "array as a dictionary": (ARRAY + b"K\x00K\x01s", "a change to an object"),
    "view of an array": (ARRAY + b"\x98", "READONLY_BUFFER"),
    "state of a function": (b"cnumpy\ndtype\n}b", "a change to an object"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_pickle_is_refused_in_little_memory(kind, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_STEPS", 20_000)
    steps, cause = DAMAGED[kind]
    Path("file").write_bytes(b"\x80\x04" + steps + b".")
    tracemalloc.start()
    try:
        with pytest.raises(CaptureError, match=cause):
            load_plain(Path("file"))
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_key_too_deep_for_the_interpreter_ends_the_command_with_its_cause():
    Path("set.pkl").write_bytes(b"\x80\x02})" + b"\x85" * 400_000 + b"Ns.")
    assert (
        "set.pkl holds a key that is nested"
        in emma("catalog get wisig --from set.pkl -o real", code=3).stderr
    )
