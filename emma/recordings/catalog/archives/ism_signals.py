"""Weather sensors, door bells and remote controls, from RTL-SDR dongles at 250 kS/s.

The labels come from the decoder of rtl_433 22.11 that accepts a burst. Its source declares the line code
(pulse position, pulse width, Manchester or FSK) and the shortest symbol, whose label is log2 of the
microseconds. A file is kept if its measured pulses or gaps lie within half an octave of that width. A decoder
without a checksum must also be the usual one of its folder. Duplicates and other line codes are left out, and
at most 20 files come from one protocol and contributor. Scenes lie inside decoded bursts, or around a short
one. A contributor is whoever first committed a file, and may have done so for someone else.

The set cannot tell you about weak signals, since all of these decode. The two levels of a scene give away
much of the line code. Deriving the table needs that rtl_433, and its source in a folder beside the clone.
"""

import json
import math
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Classes, Dataset, Numbers, Reading, Request, Task
from emma.recordings.catalog.scenes import each_file, in_turn
from emma.recordings.catalog.sources import Git, Row

_SOURCE = Git("https://github.com/hoenes/rtl_433_tests", commit="63e743d2cef165fdfb4de4a51f0884f55e3993c4")
_SAMPLE_RATE_HZ, _WINDOW, _SETS = 250_000, 4096, 4
_COMMAND = "rtl_433 -c 0 -s 250k -F json -M protocol -M time:rel -A -r cu8:-"
_PACKAGE = re.compile(
    r"Detected \w+ package\s+(@[\d.]+s)\n.*\nTotal count: *(\d+),.*\( *(\d+) S\)((?:\n.+)+)"
)
_UNNUMBERED = 18
"""The decoder of Fine Offset's WH2 leaves its protocol number out of its messages."""
_CLUSTER = re.compile(r"count: *(\d+), +width: *(\d+) us")
_LINE_CODES = {
    "OOK_PULSE_PPM": "ppm",
    "OOK_PULSE_PWM": "pwm",
    "OOK_PULSE_MANCHESTER_ZEROBIT": "manchester",
    "OOK_PULSE_DMC": "manchester",
    **dict.fromkeys(("FSK_PULSE_PCM", "FSK_PULSE_PWM", "FSK_PULSE_MANCHESTER_ZEROBIT"), "fsk"),
}
# Each of these families sends one waveform, which all of its decoders accept.
_FAMILIES = {
    **dict.fromkeys(
        ("akhan_100F14", "waveman", "generic_remote", "smoke_gs558", "chuango", "kerui"), "pt2262"
    ),
    **dict.fromkeys(("nexa", "newkaku", "proove"), "nexa"),
}
_MOST_FILES = 20
"""Of one protocol from one contributor, so that no single device fills a fold."""
_Item = TypeVar("_Item")


def _scenes(window: int, path: Path, rows: Sequence[Row]) -> Array:
    starts = map(int, rows[0]["starts"].split())
    counts = np.stack([np.fromfile(path, "u1", 2 * window, offset=2 * start) for start in starts])
    return (counts - 127.5).view(complex)[:, None]


def reader(window: int) -> Callable[[Request], Reading]:
    return each_file(partial(_scenes, window), "raw", sample_rate_hz=_SAMPLE_RATE_HZ)


class _Decoder(NamedTuple):
    number: int
    protocol: str
    line_code: str
    short_us: float


class _Burst(NamedTuple):
    """A run of pulses that a decoder accepted. `start` and `length` are in samples."""

    start: int
    length: int
    decoder: _Decoder
    has_checksum: bool
    measured_us: int
    """Of the widths that a tenth of the pulses have, the nearest to the declared one."""
    misfit: float
    """How far apart those two are, in octaves."""


class File(NamedTuple):
    path: Path
    contributor: int
    decoder: _Decoder
    bursts: list[_Burst]


def _decoders(source: Path) -> dict[int, _Decoder]:
    """What rtl_433's source declares, by protocol number."""
    code = "".join(file.read_text("latin1") for file in sorted(source.glob("src/devices/*.c")))
    names = re.findall(r"^ +DECL\((\w+)\)", (source / "include/rtl_433_devices.h").read_text(), re.MULTILINE)
    found = {}
    for number, name in enumerate(names, 1):
        body = re.search(rf"r_device {name} = \{{(.*?)\n\}};", code, re.DOTALL)
        modulation = body and re.search(r"\.modulation *= *(\w+)", body[1])
        width = body and re.search(r"\.short_width *= *([\d.]+) *,", body[1])
        if modulation and width and modulation[1] in _LINE_CODES:
            protocol = _FAMILIES.get(name, name).lower()
            found[number] = _Decoder(number, protocol, _LINE_CODES[modulation[1]], float(width[1]))
    return found


def _bursts(path: Path, decoders: dict[int, _Decoder]) -> Iterator[_Burst]:
    """One for each package and each decoder that accepts it, if the pulse analyser confirms the width."""
    done = subprocess.run(_COMMAND.split(), input=path.read_bytes(), capture_output=True, check=True)
    packages = {time: about for time, *about in _PACKAGE.findall(done.stderr.decode("latin1"))}
    for message in map(json.loads, done.stdout.decode("latin1").splitlines()):
        decoder = decoders.get(message.get("protocol", _UNNUMBERED))
        if not decoder or message["time"] not in packages:
            continue
        pulses, length, details = packages[message["time"]]
        clusters = _CLUSTER.findall(details.partition("Pulse period distribution")[0])
        widths = [int(width) for count, width in clusters if 10 * int(count) >= int(pulses) and int(width)]
        misfits = {width: abs(math.log2(width / decoder.short_us)) for width in widths}
        if misfits and misfits[nearest := min(widths, key=misfits.__getitem__)] <= 0.5:
            start = round(float(message["time"][1:-1]) * _SAMPLE_RATE_HZ)
            has_checksum = message.get("mic", "PARITY") != "PARITY"
            yield _Burst(start, int(length), decoder, has_checksum, nearest, misfits[nearest])


def _contributors(root: Path) -> dict[Path, int]:
    """By file, a number for whoever first committed its content. One name or address is one person."""
    log = ["log", "--reverse", "--raw", "--no-abbrev", "--no-renames", "--format=@%an%x09%ae", _SOURCE.commit]
    numbers, first = dict[str, int](), dict[str, int]()
    for line in subprocess.check_output(["git", "-C", str(root), *log], text=True).splitlines():
        if line.startswith("@"):
            keys = line[1:].lower().split("\t")
            number = next((numbers[key] for key in keys if key in numbers), len(numbers))
            numbers |= dict.fromkeys(keys, number)
        elif line.startswith(":"):
            first.setdefault(line.split()[3], number)
    tree = subprocess.check_output(["git", "-C", root, "ls-tree", "-rz", _SOURCE.commit], text=True)
    return {root / path: first[blob] for blob, path in re.findall(r"(\w+)\t([^\0]+\.data)\0", tree)}


def decoded(root: Path) -> list[File]:
    """The files that are kept, each with the bursts of its one decoder."""
    decoders, contributors, seen = _decoders(root.parent / "rtl_433"), _contributors(root), set()
    folders, cells = defaultdict[Path, dict[Path, list[_Burst]]](dict), defaultdict(list)
    for path in sorted(root.glob("tests/**/*.data")):
        # A file `samplerate` marks a folder that was not recorded at 250 kS/s.
        if (digest := hash_file(path)) not in seen and not (path.parent / "samplerate").exists():
            folders[path.parent][path] = list(dict.fromkeys(_bursts(path, decoders)))
        seen.add(digest)
    for files in folders.values():
        votes = Counter(name for bursts in files.values() for name in {b.decoder.protocol for b in bursts})
        for path, bursts in files.items():
            # A decoder without a checksum also accepts strangers, so it must be the folder's usual one.
            trusted = [
                b for b in bursts if b.has_checksum or votes[b.decoder.protocol] == max(votes.values())
            ]
            if trusted:
                best = max(trusted, key=lambda b: (votes[b.decoder.protocol], b.has_checksum, -b.misfit))
                own = [burst for burst in trusted if burst.decoder == best.decoder]
                file = File(path, contributors[path], best.decoder, own)
                cells[best.decoder.protocol, file.contributor].append(file)
    return [file for _, cell in sorted(cells.items()) for file in _spread(cell, _MOST_FILES)]


def _spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """Up to `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]


def _starts(file: File, window: int, count: int) -> str:
    """Windows inside the bursts. One shorter than a window lies in its middle."""
    starts, samples = [-window], file.path.stat().st_size // 2
    for burst in file.bursts:
        whole = max(burst.length // window, 1)
        first = burst.start + (burst.length - whole * window) // 2
        for start in range(first, first + whole * window, window):
            if starts[-1] + window <= (start := min(max(start, 0), samples - window)):
                starts.append(start)
    return " ".join(map(str, _spread(starts[1:], count)))


def table_rows(files: list[File], sets: dict[int, int], window: int, count: int) -> Iterator[dict[str, Any]]:
    """With the contributors in these `sets`, and up to `count` scenes from a file."""
    dealt = Counter[tuple[int, str]]()
    for file in files:
        cell = sets[file.contributor], file.decoder.protocol
        yield {
            "path": file.path,
            "contributors": f"set{cell[0] + 1}",
            "split": in_turn(dealt[cell]),
            "starts": _starts(file, window, count),
            "protocol": file.decoder.protocol,
            "line_code": file.decoder.line_code,
            "width_octaves": f"{math.log2(file.decoder.short_us):.3f}",
            "measured_us": file.bursts[0].measured_us,
            "has_checksum": int(file.bursts[0].has_checksum),
        }
        dealt[cell] += 1


def _derive(root: Path) -> Iterator[dict[str, Any]]:
    """Deals the contributors out, largest first, so that each set has a like share of each line code."""
    files, sets, counts = decoded(root), {}, [Counter[str]() for _ in range(_SETS)]
    totals = Counter(file.decoder.line_code for file in files)
    for contributor, _ in Counter(file.contributor for file in files).most_common():
        own = Counter(file.decoder.line_code for file in files if file.contributor == contributor)
        crowding = [sum(own[code] * held[code] / totals[code] ** 2 for code in own) for held in counts]
        sets[contributor] = crowding.index(min(crowding))
        counts[sets[contributor]] += own
    return table_rows(files, sets, _WINDOW, 2)


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """The decoder, and the pulse widths."""
    errors = [abs(math.log2(int(row["measured_us"])) - float(row["width_octaves"])) for row in rows]
    share = np.mean([int(row["has_checksum"]) for row in rows])
    return f"{share:.0%} of the files have a checksum; median width error {np.median(errors):.2f} octaves"


DATASET = Dataset(
    "ism-signals",
    summary="Bursts of sensors and remote controls, by line code and symbol width",
    source=_SOURCE,
    credit="Recorded by the rtl_433 contributors, and labelled by their decoders in rtl_433 22.11.",
    licence="None stated",
    holds_out="Each of four sets of contributors.",
    tasks=[
        Task(
            "ISM-CODE",
            "ISM line code",
            Classes("line_code"),
            hold_out=["contributors"],
            about="Name the line code of a sensor's burst: pulse position, pulse width, Manchester or FSK.",
        ),
        Task(
            "ISM-WIDTH",
            "ISM pulse width",
            Numbers("width_octaves", "octaves"),
            hold_out=["contributors"],
            about="Estimate how long the shortest symbol of a sensor's burst is.",
        ),
    ],
    read=reader(_WINDOW),
    window=_WINDOW,
    archive="ism",
    split_at_random=True,
    signal="iq",
    derive=_derive,
    check=_check,
)
