"""Pickles of plain containers and NumPy arrays, opened in little time and without running what they name.

Python's unpickler in C hashes a tuple of any depth, sizes its memo by an index in the file, and allocates any
length that the file states. The one in pure Python takes each step from a table, where it can be checked
first. Nearly all of a dataset's bytes are in a few steps, so it is hardly slower. A pickle never gets hold of
NumPy's own constructors: with those it could build an array of Python objects over bytes of its choosing.
"""

import math
import os
import pickle
import pickletools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array

MAX_STEPS, BYTES_PER_FURTHER_STEP = 500_000, 256
MAX_KEYS, MAX_KEY_PARTS, MAX_KEY_LENGTH = 8192, 16, 1024
_MAX_ARGUMENTS = 8
_COPIES = 4
"""How often a file's bytes may be handed to a function. An honest pickle does so twice at most."""
_UNUSED = {"INST", "OBJ", "NEWOBJ", "NEWOBJ_EX", "EXT1", "EXT2", "EXT4", "NEXT_BUFFER", "READONLY_BUFFER"}


class _ForbiddenError(Exception):
    """Names what a pickle holds beyond the allowlist or the limits."""


class _Bounded:
    """A file that refuses to read past its end, where Python would first allocate all that is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.readline = file, os.fstat(file.fileno()).st_size, file.readline

    def read(self, count: int) -> bytes:
        if count > self.size or len(data := self._file.read(count)) < count:
            raise EOFError("it ends too early")
        return data


class _Memo(dict[int, Any]):
    def __setitem__(self, index: int, value: Any) -> None:
        # Picklers count up from 0 or 1. The margin is for a file whose unused references were taken out.
        if index > len(self) + MAX_STEPS:
            raise _ForbiddenError(f"a reference numbered far beyond its {len(self)} objects")
        super().__setitem__(index, value)


class _Unpickler(pickle._Unpickler):
    """Reads the open `file` within the limits and the allowed names, or raises _ForbiddenError."""

    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]

    def __init__(self, file: BinaryIO) -> None:
        bounded = _Bounded(file)
        # Python 2 stored an array's bytes as text, and latin1 keeps each of them.
        super().__init__(bounded, encoding="latin1")
        self.memo = _Memo()
        self._steps_left = MAX_STEPS + bounded.size // BYTES_PER_FURTHER_STEP
        self._bytes_left, self._keys_left = _COPIES * bounded.size + (1 << 20), MAX_KEYS

    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        allowed = _ALLOWED.get(f"{module[:80]}.{name[:80]}".replace("numpy._core.", "numpy.core."))
        if allowed is None:
            raise _ForbiddenError(repr(f"{module}.{name}"[:80]))
        # Never the class itself, whose methods a pickle could then reach.
        return lambda *arguments: allowed(*arguments)

    def _check(self, step: str) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _ForbiddenError("far more objects than a dataset of its size has")
        stack = self.stack  # Since the last mark. What lies before that is in `metastack`.
        match step:
            case "SETITEM":
                self._check_keys(stack[-3], dict, stack[-2:-1])
            case "SETITEMS":
                self._check_keys(self.metastack[-1][-1], dict, stack[::2])
            case "DICT":
                self._check_keys({}, dict, stack[::2])
            case "ADDITEMS":
                self._check_keys(self.metastack[-1][-1], set, stack)
            case "FROZENSET":
                self._check_keys(set(), set, stack)
            case "APPEND":
                _check_type(stack[-2], list)
            case "APPENDS":
                _check_type(self.metastack[-1][-1], list)
            case "BUILD":
                _check_type(stack[-2], (_Dtype, _Array))
                self._check_arguments(stack[-1])
            case "REDUCE":
                self._check_arguments(stack[-1])
            case _ if step in _UNUSED:
                raise _ForbiddenError(f"the instruction {step}")

    def _check_keys(self, owner: object, kind: type, keys: list[Any]) -> None:
        _check_type(owner, kind)
        self._keys_left -= len(keys)
        if self._keys_left < 0:  # Keys of one hash take quadratic time.
            raise _ForbiddenError(f"over {MAX_KEYS:,} keys")
        for key in keys:
            parts = [key]
            for part in parts:
                if isinstance(part, tuple | frozenset) and len(part) + len(parts) <= MAX_KEY_PARTS:
                    parts.extend(part)
                elif isinstance(part, tuple | frozenset) or _length([part]) > MAX_KEY_LENGTH:
                    raise _ForbiddenError("a key that is nested too deeply or is too long")

    def _check_arguments(self, arguments: Any) -> None:
        if type(arguments) is not tuple or len(arguments) > _MAX_ARGUMENTS:
            raise _ForbiddenError("an object with other arguments than an array has")
        self._bytes_left -= _length(arguments)
        if self._bytes_left < 0:
            raise _ForbiddenError("the same bytes as many arrays")

    def _load_bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))


def _check_type(owner: object, kind: type | tuple[type, ...]) -> None:
    if not isinstance(owner, kind):
        raise _ForbiddenError(f"a change to an object of the type {type(owner).__name__}")


def _length(values: Iterable[Any]) -> int:
    """About how many bytes the texts, numbers and arrays among `values` take."""
    total = 0
    for value in values:
        if isinstance(value, str | bytes | bytearray):
            total += len(value)
        elif isinstance(value, np.ndarray):
            total += value.nbytes
        elif isinstance(value, int):
            total += value.bit_length() // 8
    return total


def _checking(step: str, take: Callable[[Any], None]) -> Callable[[Any], None]:
    def checked(unpickler: _Unpickler) -> None:
        unpickler._check(step)
        take(unpickler)

    return checked


_STEPS = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: _Unpickler._load_bytearray}
_Unpickler.dispatch = {
    ord(step.code): _checking(step.name, _STEPS[ord(step.code)]) for step in pickletools.opcodes
}


class _Dtype:
    """Stands for a dtype of numbers or text. Of its stored state, only the byte order is used."""

    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biufcSU][0-9]{1,4}", code):
            raise _ForbiddenError(f"an array of type {code[:40]!r}")
        self.checked = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.checked = self.checked.newbyteorder(state[1])


def _checked(dtype: object) -> np.dtype[Any]:
    if not isinstance(dtype, _Dtype):
        raise TypeError("an array has no type")
    return dtype.checked


def _counts(values: Any) -> tuple[int, ...]:
    """The `values` of a shape, or of an order of axes."""
    is_short = isinstance(values, tuple) and len(values) <= 32
    if not is_short or not all(type(n) is int and 0 <= n < 1 << 40 for n in values):
        raise ValueError("an array has no shape")
    return tuple(values)


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        if math.prod(_counts(shape)) * _checked(dtype).itemsize != len(data):
            raise ValueError("an array's shape does not fit its bytes")
        super().__setstate__((version, shape, _checked(dtype), is_fortran, data))


def _from_buffer(data: bytes, dtype: object, shape: tuple[int, ...], order: Any, axes: Any = None) -> Array:
    # As a bytes object of its own, so that the pickle can neither resize nor free what the array points to.
    values = np.frombuffer(bytes(memoryview(data)), _checked(dtype))
    if axes is None:
        return values.reshape(_counts(shape), order=order).view(_Array)
    return values.reshape(_counts(shape)).transpose(_counts(axes)).view(_Array)


def _scalar(dtype: object, data: bytes | str) -> Any:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, _checked(dtype)).item()


def _not_callable(*arguments: object) -> None:
    raise _ForbiddenError("a call of numpy.ndarray")


_ALLOWED: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _not_callable,
    "numpy.core.multiarray._reconstruct": lambda *placeholders: _Array((0,)),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    # How Python 3 writes bytes in the protocols of Python 2.
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "__builtin__.bytes": lambda: b"",
}


def load_plain(path: Path) -> Any:
    """The containers, numbers, text and NumPy arrays in a pickle of Python 2 or 3. All else is refused."""
    with path.open("rb") as file:
        try:
            return _Unpickler(file).load()
        except _ForbiddenError as error:
            raise CaptureError(
                f"{path} holds {error}, and EMMA opens only pickles of plain containers and NumPy arrays of "
                "numbers. Nothing in it was run. Give the makers' own file."
            ) from None
        except Exception as error:  # The pickle module sets no limit on what damaged input raises.
            raise CaptureError(
                f"{path} cannot be read as a pickle ({type(error).__name__}: {str(error)[:200]}). "
                "Is it the makers' file, unpacked and whole?"
            ) from error


def is_float_array(value: object, example_shape: tuple[int, ...]) -> bool:
    """Whether `value` is an array of floats whose rows each have the `example_shape`."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape[1:] == example_shape
