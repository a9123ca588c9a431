"""Wi-Fi cards' logs: small ones written here, and real ones where MAKERS names copies."""

import os
import sys
from pathlib import Path

import csiread
import numpy as np
import pytest

from capture_files import atheros_log, esp32_log, frames_of, intel_log, nexmon_log, saved, source_of
from emma.datasets import Release
from emma.errors import CaptureError
from support import emma, write

HT20 = np.r_[-28:0, 1:29]
ESP32 = np.r_[-26:0, 2:27]


def estimates(*shape):
    return np.random.default_rng(0).integers(-100, 100, (8, *shape, 2)).astype(float).view(complex)[..., 0]


def esp32_estimates():
    """In ascending order, with nothing on the guard band."""
    return estimates(64) * (abs(np.arange(64) - 32) <= 26)


def as_frames(packets):
    """From (packets, subcarriers, antennas, streams), with each stream's antennas in turn."""
    return packets.transpose(3, 2, 0, 1).reshape(-1, *packets.shape[:2])


def imported(log, datatype, options="--window 8", code=0):
    saved("log.dat", log)
    write("index.csv", "path,group,modulation\nlog.dat,a,ook\n")
    line = f"import index.csv --datatype {datatype} --task E-ID-AMC --name logs -o data {options}"
    return " ".join(emma(line, code=code).output.split())


SHUFFLED = estimates(30, 3, 2)
CASES = {
    "intel": ("intel5300", intel_log(SHUFFLED, (2, 0, 1), start_us=-25_000), SHUFFLED[:, :, [1, 2, 0]]),
    "intel A, C": ("intel5300", intel_log(estimates(30, 2, 1), (2, 0, 1)), estimates(30, 2, 1)[:, :, ::-1]),
    "atheros": ("atheros", atheros_log(estimates(56, 3, 2)), estimates(56, 3, 2)),
    "atheros router": ("atheros", b"\xff" + atheros_log(estimates(114, 1, 1), ">"), estimates(114, 1, 1)),
    "nexmon": ("nexmon", nexmon_log(estimates(64, 2, 2)), estimates(64, 2, 2)[:, HT20]),
    "esp32": (
        "esp32",
        esp32_log(np.fft.ifftshift(esp32_estimates(), axes=1)),
        esp32_estimates()[:, ESP32 + 32, None, None],
    ),
    "esp32 40, from a spreadsheet": (
        "esp32",
        esp32_log(esp32_estimates(), 1).replace(b",", b";").replace(b"\n", b"\r\n"),
        esp32_estimates()[:, ESP32 + 32, None, None],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_log_gives_its_packets_as_frames(name):
    datatype, log, packets = CASES[name]
    imported(log, datatype)
    axes = Release.open("data").entry("logs").frames
    assert np.array_equal(frames_of("data")[0], as_frames(packets))
    assert (axes.bin_kind, axes.frame_rate_hz) == ("subcarrier", 100)
    assert axes.bin_spacing == (625e3 if datatype == "intel5300" else 312.5e3)


@pytest.mark.parametrize("name", CASES)
def test_a_cut_log_is_refused_with_the_place(name):
    datatype, log, packets = CASES[name]
    assert "log.dat is cut: it ends within" in imported(log[:-9], datatype, code=3)
    imported(log[:-9], datatype, "--window 7 --packets whole")
    assert np.array_equal(frames_of("data")[0], as_frames(packets[:7]))


@pytest.mark.parametrize("name", CASES)
def test_a_log_that_lost_bytes_is_refused(name):
    datatype, log, _ = CASES[name]
    for start in range(len(log) // 2, len(log) // 2 + 400, 7):
        saved("log.dat", log[:start] + log[start + 37 :])
        with pytest.raises(CaptureError):
            source_of("log.dat", datatype=datatype)


@pytest.mark.parametrize("datatype", ["intel5300", "atheros", "nexmon", "esp32"])
def test_a_log_of_another_kind_is_refused(datatype):
    for log in (b"", bytes(5000), *(log for kind, log, _ in CASES.values() if kind != datatype)):
        with pytest.raises(CaptureError, match="log.dat"):
            source_of(saved("log.dat", log), datatype=datatype)


def test_mixed_packets_need_a_choice():
    wide = intel_log(estimates(30, 3, 1)[:2], rate=0x900)
    log = intel_log(estimates(30, 3, 1)[:3]) + intel_log(SHUFFLED) + wide
    listed = "8 of '3x2 20MHz ABC', 3 of '3x1 20MHz ABC', 2 of '3x1 40MHz ABC'"
    assert listed in imported(log, "intel5300", code=3)
    assert listed in imported(log, "intel5300", "--window 2 --packets 3x1", code=3)
    imported(log, "intel5300", "--window 8 --packets 3x2")
    assert np.array_equal(frames_of("data")[0], as_frames(SHUFFLED))
    assert Release.open("data").entry("logs").capture.subsample == "the packets of 3x2"


def test_an_unsteady_log_has_no_rate_unless_one_is_given():
    log = intel_log(SHUFFLED[:4]) + intel_log(SHUFFLED[4:], start_us=10**6)
    for option, rate_hz in (("", None), ("--frame-rate 20", 20)):
        imported(log, "intel5300", f"--window 4 {option}")
        assert Release.open("data").entry("logs").frames.frame_rate_hz == rate_hz


def test_detrending_follows_the_intel_5300s_uneven_subcarriers():
    phase, slope = np.random.default_rng(1).uniform(-1, 1, (2, 8, 1, 1, 1))
    antennas = 100 * np.exp(1j * np.array([[0], [1], [2.5]]))
    packets = antennas * np.exp(1j * (3 * phase + slope * csiread.scidx(20, 2)[:, None, None]))
    imported(intel_log(packets.round()), "intel5300", "--window 8 --detrend-phase")
    assert abs(frames_of("data")[0] - antennas[..., None]).max() < 2


def test_what_a_log_needs_is_named(monkeypatch):
    log = CASES["intel"][1]
    assert "Give --window, the frames" in imported(log, "intel5300", "", code=2)
    assert "leave out --bins" in imported(log, "intel5300", "--window 8 --bins range", code=2)
    assert "chip 3412 is unknown" in imported(nexmon_log(estimates(64, 1, 1), 0x1234), "nexmon", code=3)
    assert "order is unknown" in imported(esp32_log(esp32_estimates()), "esp32", code=3)
    monkeypatch.setitem(sys.modules, "csiread", None)
    assert "pip install '.[csi]'" in imported(log, "intel5300", code=3)


@pytest.mark.skipif("MAKERS" not in os.environ, reason="MAKERS names no copies of the makers' repositories")
@pytest.mark.parametrize(
    ("datatype", "name", "packets"),
    [
        ("intel5300", "csiread/material/5300/dataset/sample_0x1_ap.dat", "3x2"),
        ("intel5300", "csiread/material/5300/dataset/sample_0x5_64_3000.dat", "3x1"),
        ("intel5300", "CSI_IPS_2020-21/01_rawdata/d24/d24_p06_l04.dat", "3x2"),
        ("intel5300", "Device-free_RF_Human_Sensing_Datasets/WiFi-CrowdCounting/RoomA/3p", "3x2"),
        ("atheros", "csiread/material/atheros/dataset/ath_csi_1.dat", "3x2"),
        ("nexmon", "csiread/material/nexmon/dataset/example.pcap", "2x2"),
        ("esp32", "csiread/material/esp32/dataset/example_csi.csv", "1x1"),
    ],
)
def test_a_real_log_gives_the_librarys_values(datatype, name, packets):
    path, (antennas, streams) = Path(os.environ["MAKERS"], name), map(int, packets.split("x"))
    if not path.exists():
        pytest.skip(f"MAKERS has no {name}")
    if datatype == "intel5300":
        (log := csiread.Intel(str(path), 3, 3, if_report=False)).read()
        expected = log.csi[(log.Nrx == antennas) & (log.Ntx == streams)][..., :streams]
    elif datatype == "atheros":
        (log := csiread.Atheros(str(path), 3, 3, if_report=False)).read()
        expected = log.csi[(log.nr == antennas) & (log.nc == streams)][..., :streams]
    elif datatype == "nexmon":
        (log := csiread.Nexmon(str(path), "4358", 80, if_report=False)).read()
        expected = log.csi[log.group(antennas, streams)].transpose(0, 3, 1, 2)[:, np.r_[-122:-1, 2:123]]
    else:
        (log := csiread.ESP32(str(path), if_report=False)).read()
        expected = log.csi[:, ESP32 + 32, None, None]
    imported(path.read_bytes(), datatype, f"--window {len(expected)} --packets whole,{packets}")
    assert np.array_equal(frames_of("data")[0], as_frames(expected))
