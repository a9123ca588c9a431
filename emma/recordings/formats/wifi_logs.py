"""Wi-Fi cards' logs of channel estimates, decoded by csiread.

csiread's readers of whole files stop silently at a cut, and copy by lengths that they never check. So each
record's lengths are checked here, and csiread is given one packet at a time.
"""

import mmap
import re
import struct
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.formats.source import RATE_TOLERANCE, ReadOptions, Source, interleaved
from emma.schemas.release import FrameAxes

_SUBCARRIER_HZ = 312_500
_SUBCARRIERS = {
    mhz: np.r_[-last : 1 - first, first : last + 1]
    for mhz, first, last in ((20, 1, 28), (40, 2, 58), (80, 2, 122))
}
"""Those that carry a signal, by bandwidth."""
_INTEL_SUBCARRIERS = {20: np.r_[-28:-1:2, -1:28:2, 28], 40: np.r_[-58:59:4]}
_ESP32_SUBCARRIERS = np.r_[-26:0, 2:27]
"""The legacy training field's, which every packet has. The chip may overwrite subcarrier 1."""
_ESP32_LINE = re.compile(
    r"(CSI_DATA,[^,]*,[\w:]*(?:,-?\d{1,18}){20},\d+\.?\d*,\d+),\[([-\d ]+)\](?:,[\d.]*)*"
)
_PCAP_MAGIC = {0xA1B2C3D4: 1, 0xA1B23C4D: 1000}
"""Each with the ticks of its clock in a microsecond."""
_NEXMON_CHIPS = {
    **dict.fromkeys((0x0001, 0x0065, 0xA6DC), "43455c0"),  # The 4339 writes the same integers.
    **dict.fromkeys((0x0003, 0xDEAD), "4358"),
    **dict.fromkeys((0x006A, 0xE834), "4366c0"),
}


class _Packet(NamedTuple):
    values: Array
    """Of shape (subcarriers, receive antennas, transmit streams). The next packet may overwrite it."""
    subcarriers: Array
    time_us: int
    link: str
    """Words for what must stay the same within a scene, beside the shape."""


def _require(is_sound: object, start: int) -> None:
    if not is_sound:
        raise ValueError(f"the record at byte {start:,} is damaged, or the log is not of this --datatype.")


def _take(data: mmap.mmap, start: int, size: int) -> bytes:
    """The first `size` bytes of the record at `start`."""
    if start + size > len(data):
        _require(start > 1, start)
        raise EOFError(f"it ends within the record at byte {start:,}.")
    return data[start : start + size]


def _intel(data: mmap.mmap, csiread: Any) -> Iterator[_Packet]:
    reader, start = csiread.Intel(None, nrxnum=3, ntxnum=3, if_report=False), 0
    while start < len(data):
        size, code = struct.unpack(">HB", _take(data, start, 3))
        _require(code in (0xBB, 0xC1) and size > (20 if code == 0xBB else 0), start)
        head = _take(data, start, 23 if code == 0xBB else 3)
        if code == 0xBB:
            receivers, streams, order, length, rate = struct.unpack_from("<BB5xBHH", head, 11)
            antennas = sorted({order >> 2 * place & 3 for place in range(receivers)} - {3})
            _require(0 < len(antennas) == receivers and 0 < streams <= 3, start)
            _require(size - 21 == length == 60 * receivers * streams + 12, start)
        record = _take(data, start, size + 2)
        if code == 0xBB:
            reader.pmsg(record[2:])
            mhz, letters = 40 if rate & 0x800 else 20, "".join("ABC"[antenna] for antenna in antennas)
            values = reader.csi[0][:, antennas, :streams]
            yield _Packet(
                values, _INTEL_SUBCARRIERS[mhz], int(reader.timestamp_low[0]), f"{mhz}MHz {letters}"
            )
        start += len(record)


def _atheros(data: mmap.mmap, csiread: Any) -> Iterator[_Packet]:
    def fits(start: int, order: str) -> bool:
        size, length, payload = struct.unpack(order + "H8xH13xH", _take(data, start, 27))
        return bool(size == 25 + length + payload)

    # The byte order is the recording machine's, and some versions of the tool write one byte first.
    start, order = next((way for way in product((0, 1), "<>") if fits(*way)), (0, "<"))
    reader = csiread.Atheros(None, nrxnum=3, ntxnum=3, tones=114, if_report=False)
    while start < len(data):
        _require(fits(start, order), start)
        size, time_us, length, channel, tones, receivers, streams = struct.unpack(
            order + "HQHH4x3B", _take(data, start, 21)
        )
        record = _take(data, start, size + 2)
        if length:  # Other packets hold no estimate.
            _require(tones in (56, 114) and 0 < receivers <= 3 and 0 < streams <= 3, start)
            _require(8 * length >= 20 * tones * receivers * streams, start)
            reader.pmsg(record[2:] + bytes(2), "little" if order == "<" else "big")
            mhz, values = 20 if tones == 56 else 40, reader.csi[0, :tones, :receivers, :streams]
            yield _Packet(values, _SUBCARRIERS[mhz], time_us, f"{mhz}MHz ch{channel}")
        start += len(record)


def _nexmon_parts(data: mmap.mmap, csiread: Any) -> Iterator[tuple[bytes, tuple[int, int], _Packet]]:
    """Each antenna and stream has a record of its own. Yields its packet's identity, its place, and it."""
    orders = [order for order in "<>" if struct.unpack(order + "I", _take(data, 0, 4))[0] in _PCAP_MAGIC]
    if not orders:
        raise ValueError("it is no pcap file. Convert pcapng with `editcap -F pcap`.")
    start, ticks = 24, _PCAP_MAGIC[struct.unpack(orders[0] + "I", data[:4])[0]]
    readers = {
        way: csiread.Nexmon(None, *way, False) for way in product(_NEXMON_CHIPS.values(), _SUBCARRIERS)
    }
    while start < len(data):
        seconds, fraction, size, sent = struct.unpack(orders[0] + "4I", _take(data, start, 16))
        _require(0 < size <= sent < 1 << 19, start)
        record = _take(data, start, 16 + size)
        if record[22:28] == b"NEXMON":
            body, mhz = record[58:], {1: 20, 2: 40, 4: 80}.get((size - 60) // 256, 0)
            _require(mhz and size == sent and body[:2] == b"\x11\x11", start)
            if not (chip := _NEXMON_CHIPS.get(int.from_bytes(body[16:18], "little"))):
                raise ValueError(
                    f"the chip {body[16:18].hex()} is unknown. Read it with csiread, as an array."
                )
            reader, used = readers[chip, mhz], _SUBCARRIERS[mhz]
            reader.pmsg(b"\x11" * 4 + body[4:])  # Later firmware keeps the RSSI in the magic number.
            link = f"{mhz}MHz ch{body[14]} {body[4:10].hex(':')}"
            part = _Packet(reader.csi[0, used], used, seconds * 10**6 + fraction // ticks, link)
            yield body[4:12] + body[14:16] + bytes([mhz]), (int(reader.core[0]), int(reader.spatial[0])), part
        start += len(record)


def _nexmon(data: mmap.mmap, csiread: Any) -> Iterator[_Packet]:
    def joined(parts: dict[tuple[int, int], _Packet]) -> _Packet:
        first, (cores, streams) = parts[min(parts)], map(set, zip(*parts, strict=True))
        values = np.stack([parts[place].values for place in sorted(parts)], axis=1)
        if len(parts) < len(cores) * len(streams):
            return first._replace(values=values[..., None], link=f"{first.link} incomplete")
        return first._replace(values=values.reshape(-1, len(cores), len(streams)))

    current, parts = b"", dict[tuple[int, int], _Packet]()
    for identity, place, part in _nexmon_parts(data, csiread):
        if parts and (identity != current or place in parts):
            yield joined(parts)
            parts = {}
        current, parts[place] = identity, part
    if parts:
        yield joined(parts)


def _esp32(data: mmap.mmap, csiread: Any) -> Iterator[_Packet]:
    reader = csiread.ESP32(None, if_report=False)
    for number, line in enumerate(iter(data.readline, b""), 1):
        text = re.sub(r'["\ufeff]', "", line.decode(errors="replace")).strip()
        if "CSI_DATA" not in text and not re.search(r"\d ?\]$", text):
            continue  # The header, and the chip's other messages, come through the same port.
        match = _ESP32_LINE.fullmatch(re.sub(" ?[,;\t] ?", ",", text))
        numbers = match[2].split() if match else []
        is_whole = match and len(numbers) in (128, int(match[1].rpartition(",")[2])) and len(numbers) >= 128
        if not (match and is_whole and all(re.fullmatch(r"-?\d{1,3}", value) for value in numbers)):
            if not line.endswith(b"\n") and "]" not in text:
                raise EOFError(f"it ends within line {number}.")
            raise ValueError(f"line {number} is damaged, or is not ESP32-CSI-Tool's. Remove it.")
        reader.pmsg(f"{match[1]},[{' '.join(numbers[:128])} ]")
        # With a second channel the subcarriers ascend. Without one, they begin at the carrier.
        values = np.roll(reader.csi[0], 0 if reader.secondary_channel[0] else 32)
        if values[-3:].any():
            raise ValueError(f"line {number} has values on unused subcarriers, so their order is unknown.")
        link = f"ch{reader.channel[0]} {reader.mac[0]}"
        time_us = int(reader.local_timestamp[0])
        yield _Packet(values[_ESP32_SUBCARRIERS + 32, None, None], _ESP32_SUBCARRIERS, time_us, link)


LOGS = {"intel5300": _intel, "atheros": _atheros, "nexmon": _nexmon, "esp32": _esp32}


def _packets(path: Path, datatype: str, may_be_cut: bool) -> Iterator[_Packet]:
    try:
        import csiread
    except ImportError as error:
        raise CaptureError(
            "A Wi-Fi log needs csiread. In EMMA's folder, run: pip install '.[csi]'"
        ) from error
    if not path.stat().st_size:
        return
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield from LOGS[datatype](data, csiread)
    except ValueError as error:
        raise CaptureError(f"{path} cannot be read: {error}") from error
    except EOFError as error:
        if not may_be_cut:
            raise CaptureError(
                f"{path} is cut: {error} To keep the packets before that, add the word whole to --packets."
            ) from error


def read_log(path: Path, options: ReadOptions) -> list[Source]:
    """A frame for each packet, in which each transmit stream's receive antennas follow in turn."""
    if options.axes:
        raise CaptureError(f"{path} is a log, which states its own axes. Leave out --axes.")
    wanted, found = set((options.packets or "").lower().replace(",", " ").split()), Counter[str]()
    adapter, kept, times_us = str(options.datatype).lower(), dict[str, _Packet](), []
    with NamedTemporaryFile(dir=options.scratch, delete=False) as copy:
        for packet in _packets(path, adapter, "whole" in wanted):
            form = "{1}x{2} {link}".format(*packet.values.shape, link=packet.link)
            found[form] += 1
            if wanted <= {"whole", *form.lower().split()}:
                kept[form] = packet
                times_us.append(packet.time_us % 2**32)
                copy.write(packet.values.swapaxes(1, 2).astype("<c8").tobytes())
    if not found:
        raise CaptureError(f"{path} holds no packet of a log of --datatype {options.datatype}.")
    if len(kept) != 1:
        listed = ", ".join(f"{count:,} of '{form}'" for form, count in found.most_common(8))
        raise CaptureError(
            f"{path} holds these packets: {listed}. A scene needs one kind, so choose it by some of its "
            f"words, as in --packets '{found.most_common(1)[0][0]}'."
        )
    (packet,) = kept.values()
    bins, num_rx = len(packet.subcarriers), packet.values[0].size
    frame = FrameAxes(
        frames=1,
        bins=bins,
        bin_kind="subcarrier",
        bin_spacing=float(np.median(np.diff(packet.subcarriers))) * _SUBCARRIER_HZ,
        frame_rate_hz=_rate_hz(times_us),
        subcarriers=packet.subcarriers.tolist(),
    )
    dtype = np.dtype("<f4")
    stretch = interleaved(Path(copy.name), 0, dtype, num_rx, len(times_us) * bins)
    return [Source(adapter, str(path), [hash_file(path)], num_rx, dtype, [stretch], frame=frame)]


def _rate_hz(times_us: list[int]) -> float | None:
    """None unless packets came at a steady pace, at which the mean gap is near the median."""
    gaps_us = np.diff(times_us) % 2**32  # The cards' clocks have 32 bits.
    if gaps_us.any() and abs(np.median(gaps_us) / gaps_us.mean() - 1) <= RATE_TOLERANCE:
        return float(f"{1e6 / gaps_us.mean():.4g}")
    return None
