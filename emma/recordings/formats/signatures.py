"""What a file's bytes look like: some other format, or samples of another type than is stated."""

import codecs
import io
import pickletools
import re
import warnings
import zlib
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array

_HEAD_BYTES = 4096
_PICKLE_STEPS = 8
_UNPACK = "Unpack it, and list the recordings in it."
_CONVERT = "EMMA does not read that format. Convert it to SigMF, or to a NumPy array."
_PICKLE = (
    "a Python pickle",
    "EMMA does not open it, since a pickle can run code. Save its arrays with numpy.savez.",
)
_SDRIQ = ("an SDRangel .sdriq recording", "EMMA does not read that format. Record or convert it to WAV.")
_PACKETS = (
    "a packet capture",
    "Extract the samples as a NumPy array. A Wi-Fi log of Nexmon has the datatype nexmon.",
)
_STRIP = "Remove the header, or describe the file in SigMF metadata with core:dataset and core:header_bytes."
HEADED = "a file with a header of text"
_TEXT = rb"(\xef\xbb\xbf)?[\t\r\n -~]"
_HEADER_BYTES = 16
_MARKUP = re.compile(
    rb'(\xef\xbb\xbf)?\s*(<\?xml|<[A-Za-z][\w:]{2,}(>\s*<|\s+[\w:]+=")|\{\s*"[\w :.-]{2,}"\s*:)'
)
_WORDS = re.compile(rb"[A-Za-z_]{2} ?[:=] ?[\w\"-]|[A-Za-z][a-z]{2} [a-z]{2}")
_BY_OPENING = {
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", "Its name must end in .mat."),
    rb"(|.{512}|.{1024}|.{2048})\x89HDF\r\n\x1a\n": ("an HDF5 file", "Its name must end in .h5."),
    rb"\x93NUMPY": ("a NumPy array", "Its name must end in .npy."),
    rb"(RIFF|RIFX|RF64|BW64).{4}WAVE|riff\x2e\x91\xcf\x11": ("a WAV file", "Its name must end in .wav."),
    rb"PK\x03\x04": ("a zip archive", f"{_UNPACK} NumPy's archives must end in .npz."),
    rb"\x1f\x8b\x08[\x00-\x1f]": ("a gzip file", _UNPACK),
    rb"BZh[1-9]1AY&SY": ("a bzip2 file", _UNPACK),
    rb"\xfd7zXZ\x00": ("an xz file", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("a Zstandard file", _UNPACK),
    rb"\x04\x22\x4d\x18": ("an LZ4 file", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7-Zip archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb".{257}ustar": ("a tar archive", f"{_UNPACK} SigMF's archives must end in .sigmf."),
    rb"BLUE(EEEI|IEEE)": ("a MIDAS Blue file", _CONVERT),
    rb"[\x07\x09]\x07\x02\x00[\x04-\x08][a-z_]{4}": (
        "a GNU Radio file with inline headers",
        "Pass it through a File Meta Source into a plain File Sink.",
    ),
    rb"ZIQ_": ("a SatDump ZIQ recording", _CONVERT),
    rb"TDSm": ("a LabVIEW TDMS file", _CONVERT),
    rb"\{TYPE: ?SM": ("a Rohde & Schwarz waveform", _CONVERT),
    rb"RSASIQHT": ("a Tektronix .siq recording with a header", _STRIP),
    rb"(<\?xml[^>]*>\s*)?<DataFile\s": ("a Tektronix .tiq recording with a header", _STRIP),
    rb"\x5a\xb9\xf7\x2b[\x00-\x0f]\x00{3}": (
        "a run of KrakenSDR frames, each behind a header",
        "Save the frames' samples as a NumPy array of scene, antenna and sample.",
    ),
    rb"FORM.{4}AIF[FC]|\.snd\x00\x00|caff\x00\x01": ("an audio file with a header", "Convert it to WAV."),
    rb"PAR1": ("a Parquet file", _CONVERT),
    rb"fLaC|OggS": ("a compressed audio file", "Convert it to WAV."),
    # pcap with microseconds, with nanoseconds or in Kuznetzov's form, and pcapng, in both byte orders.
    rb"(\xd4\xc3|\x4d\x3c|\x34\xcd)\xb2\xa1|\xa1\xb2(\xc3\xd4|\x3c\x4d|\xcd\x34)": _PACKETS,
    rb"\x0a\x0d\x0d\x0a.{4}(\x4d\x3c|\x1a\x2b)|(bt)?snoop\x00": _PACKETS,
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the file itself with `git lfs pull`."),
}
_BY_EXTENSION = {
    ".sdriq": _SDRIQ,
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".pt", ".pth"), _PICKLE),
    **dict.fromkeys((".pcap", ".pcapng"), _PACKETS),
}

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


def recognise(path: Path) -> tuple[str, str] | None:
    """What the file at `path` is, and a sentence on how to import it. None if it may be raw samples."""
    return _BY_EXTENSION.get(path.suffix.lower()) or recognise_bytes(path, 0, path.stat().st_size)


def recognise_bytes(path: Path, offset: int, size: int) -> tuple[str, str] | None:
    """Like `recognise`, for the `size` bytes from `offset` on, whatever the file's name."""
    count = min(max(size, 0), _HEAD_BYTES)
    with path.open("rb") as file:
        file.seek(offset)
        head = file.read(count)
        file.seek(max(offset + size - count, 0))
        tail = file.read(count)
    if tail.endswith(b".") and _opens_as_pickle(head):
        return _PICKLE
    if len(head) >= 32 and zlib.crc32(head[:28]).to_bytes(4, "little") == head[28:32]:
        return _SDRIQ
    found = (kind for opening, kind in _BY_OPENING.items() if re.match(opening, head, re.DOTALL))
    return next(found, None) or _as_text(head, tail)


def _as_text(head: bytes, tail: bytes) -> tuple[str, str] | None:
    """Eight-bit samples can be printable for long, so a header must also have lines and words, or markup."""
    has_zero_bytes = not (head[2:34:2].strip(b"\0") and head[3:34:2].strip(b"\0"))
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and has_zero_bytes:
        head, tail = head[2:].replace(b"\0", b""), tail.replace(b"\0", b"").removeprefix(head[:2])
    opening = found[0] if (found := re.match(_TEXT + b"+", head)) else b""
    is_table = len(head) >= 32 and opening == head and re.search(rb"\d", head) and re.search(rb"[\n,]", head)
    if is_table and re.fullmatch(_TEXT + b"+", tail):
        return "text", "Save the samples as a NumPy array."
    lines = opening.rpartition(b"\n")[0]
    if is_table or _MARKUP.match(opening) or (len(lines) >= _HEADER_BYTES and _WORDS.search(lines)):
        return HEADED, _STRIP
    return None


def _opens_as_pickle(head: bytes) -> bool:
    """Samples too may open with a pickle's first two bytes, so several steps are parsed. None is run."""
    if not re.match(rb"\x80[\x02-\x05]|[(\]}c]", head):
        return False
    stream = io.BytesIO(head)
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        steps = list(islice(pickletools.genops(stream), _PICKLE_STEPS))
        return len(steps) == _PICKLE_STEPS or stream.tell() == len(head)
    return False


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
