"""Bytes that are not what their datatype says are refused, and loud or clipped signals are not."""

import numpy as np
import pytest

import capture_files as rec
from capture_files import interleaved, read, samples, saved, sigmf, source_of
from emma.datasets import EMMADataset, import_captures
from emma.errors import CaptureError
from emma.recordings.windows import labelled, screen
from support import CAPTURES, emma, needs_captures, write

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=4096).view(complex)[None]
TONE = np.exp(0.123j * np.arange(2048))[None]
SYMBOLS = RNG.choice([-1.0, 1.0], 4096).view(complex)[None]
TYPES = {"cu8": "u1", "ci8": "i1", "cu16_le": "<u2", "ci16_le": "<i2", "ci16_be": ">i2"}


def stored(signal, dtype):
    return interleaved(np.clip(signal.view(float), -1, 1 - 2**-15).view(complex), dtype).tobytes()


def screened(path, **options):
    source = source_of(path, **options)
    return screen(source, labelled(source, {}), 256, None)[0]


@pytest.mark.parametrize(
    ("level", "dtype", "stated", "hint"),
    [
        (0.05, "i1", "cu8", "probably ci8"),
        (0.01, "u1", "ci8", "probably cu8"),
        (0.003, "<i2", "cu16_le", "probably ci16_le"),
        (0.2, "<u2", "ci16_le", "probably cu16_le"),
        (0.2, "<u4", "ci32_le", "probably cu32_le"),
        (0.1, ">i2", "ci16_le", "probably ci16_be"),
        (0.002, "<i2", "ci16_be", "probably ci16_le"),
        (0.1, "<i2", "ci8", "probably ci16_le"),
        (0.001, "<i2", "ci8", "probably ci16_le"),
        (0.1, "<f4", "ci16_le", "look like cf32_le"),
        (0.1, "<f8", "cu8", "cf64_le"),
    ],
)
def test_another_sign_width_or_byte_order_is_refused(level, dtype, stated, hint):
    content = stored(level * NOISE, dtype)
    with pytest.raises(CaptureError, match=hint):
        screened(saved("rec.bin", content), datatype=stated)
    with pytest.raises(CaptureError, match=hint):
        screened(sigmf("rec", NOISE, stated, data=content))


def test_the_wrong_sign_is_refused_in_an_array_and_in_a_wav_file():
    pairs = interleaved(0.05 * NOISE, "i1").view("u1")
    with pytest.raises(CaptureError, match="as signed ones would"):
        screened(rec.npy(pairs), axes="sample,iq")
    with pytest.raises(CaptureError, match="at the ends of their range"):
        screened(rec.wav((pairs / 128 - 1).view(complex).T, "u1"))


@pytest.mark.parametrize("datatype", TYPES)
def test_loud_clipped_and_steady_signals_are_samples(datatype):
    signals = [0.99 * TONE, 4 * TONE, 3 * NOISE, 0.5 * SYMBOLS, 0.9 * SYMBOLS, 0.1 + 0.5j + 0 * TONE]
    for signal in [*(own + 0.01 * NOISE for own in signals), 0.3 * NOISE.real + 0j, samples(length=2048)]:
        assert screened(saved("rec.bin", stored(signal, TYPES[datatype])), datatype=datatype).all()


@needs_captures
def test_real_clipped_bursts_show_their_sign():
    for path in sorted(CAPTURES.glob("ism-modulation/*/*.cu8"))[::8]:
        assert screened(path).all()
        with pytest.raises(CaptureError, match="probably cu8"):
            screened(path, datatype="cs8")


@pytest.mark.parametrize(("antennas", "header"), [(1, 1), (1, 66), (2, 68)])
def test_a_header_that_leaves_part_of_a_sample_is_refused(antennas, header):
    signal = samples(antennas)
    content = b"\xa5" * header + interleaved(signal, "<i2").tobytes()
    with pytest.raises(CaptureError, match="If it has a header, remove that"):
        read(saved("rec.cs16", content), axes=f"sample,antenna={antennas},iq")
    with pytest.raises(CaptureError, match="core:header_bytes"):
        read(rec.archive("rec.sigmf", signal, data=content))
    captures = [{"core:sample_start": 0, "core:header_bytes": header}]
    assert np.array_equal(read(sigmf("rec", signal, captures=captures, data=content)), signal)


def test_an_export_does_not_give_an_unlabelled_scene_the_label_of_another_task():
    rows = [
        f"{rec.raw(f'{n}.cs8', samples(seed=n), 'i1')},g{n % 2},k{n // 2 % 2},{f'm{n // 2}' if n < 4 else ''}"
        for n in range(6)
    ]
    write("index.csv", "\n".join(["path,group,kind,maker", *rows]))
    import_captures("index.csv", "real", window=256, classify=["kind", "maker"])
    emma("export real -o out")
    again = import_captures("out/index.csv", "again", window=256, classify="maker")
    assert set(EMMADataset(again, split="all").labels("maker")) == {"m0", "m1", None}
