"""The names of sample types, and whether a file's bytes bear its type out."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array

Q11 = "sc16q11"
"""bladeRF's 16-bit integers, whose full scale is 2048."""

_EXTENSIONS = {
    # Universal Radio Hacker counts the bits of I and Q together.
    "cu8": ("cu8", "complex16u"),
    "ci8": ("cs8", "ci8", "sc8", "complex16s", "sc8q7"),
    "cu16_le": ("cu16", "complex32u"),
    "ci16_le": ("cs16", "ci16", "sc16", "complex32s"),
    "cf32_le": ("cf32", "fc32", "cfile", "complex", "complex64"),
    "cf64_le": ("cf64", "fc64", "complex128"),
    Q11: (Q11,),
}
ALIASES = {alias: datatype for datatype, aliases in _EXTENSIONS.items() for alias in aliases}
"""SigMF's name of a datatype, by each extension or other name that stands for it."""

_KINDS = {
    **dict.fromkeys(("cf", "fc", "cfloat"), "f"),
    **dict.fromkeys(("ci", "cs", "sc", "cint"), "i"),
    **dict.fromkeys(("cu", "uc", "cuint"), "u"),
}
_PROBED_WORDS = 1 << 14


def component_type(datatype: str, name: object) -> np.dtype[Any]:
    """The NumPy type of I or Q alone, for SigMF's `ci16_le` or NumPy's `complex64`. Errors cite `name`."""
    text = str(datatype).lower()
    parts = re.fullmatch(r"([a-z]+)(8|16|32|64)(?:_([lb])e)?", ALIASES.get(text, text))
    if parts and parts[1] in ("rf", "ri", "ru"):
        raise CaptureError(f"{name} holds real-valued samples ({datatype}), not I/Q.")
    if not parts or parts[1] not in _KINDS or (_KINDS[parts[1]], parts[2]) == ("f", "8"):
        raise CaptureError(
            f"{name}: '{datatype}' is not a SigMF datatype of I/Q pairs, such as cu8, ci16_le or cf32_le."
        )
    return np.dtype(f"{'>' if parts[3] == 'b' else '<'}{_KINDS[parts[1]]}{int(parts[2]) // 8}")


def check_bytes(name: object, path: Path, offset: int, size: int, dtype: np.dtype[Any], setting: str) -> None:
    """Refuse samples that are said to be `dtype` but look like other floats. `setting` stated the type."""
    if dtype.kind == "f" and dtype.itemsize == 4:
        return
    content = np.fromfile(path, np.uint8, min(size // 8 * 8, 4 * _PROBED_WORDS), offset=offset)
    words = content.view("<f4")
    if dtype.kind == "f":
        # Every other word would be the low half of a double, which is noise or zero.
        is_wrong, likely = _are_levels(words[dtype.byteorder == ">" :: 2]), "cf32_le"
    else:
        # A steady signal near half of full scale reads as floats too. But a carrier keeps its sign, and
        # keyed symbols read as floats also from two bytes further on.
        has_both_signs = np.signbit(words[1::2]).any() and not np.signbit(words[1::2]).all()
        is_keyed = _are_levels(content[2:-2].view("<f4"), share=0.35)
        is_wrong, likely = _are_levels(words[1::2]) and has_both_signs and not is_keyed, "cf32_le or cf64_le"
    if is_wrong:
        raise CaptureError(
            f"{name}: the samples look like {likely}, not pairs of {dtype.name}. Correct {setting}. "
            "If the type is right, save them as a NumPy array."
        )


def _are_levels(words: Array, share: float = 0.99) -> bool:
    """Whether these floats are many, and this share of a size that samples have. By chance, 0.18 are."""
    with np.errstate(invalid="ignore"):
        levels = np.abs(words[words != 0])
        return len(np.unique(levels)) >= 32 and bool(np.mean((levels > 1e-9) & (levels < 1e5)) >= share)
