"""`classical` needs no options for any task."""

from emma.datasets import generate
from emma.harness import evaluate
from wideband import small


def test_plain_classical_finds_boxes_and_reads_other_arrays():
    loud = {"snr_db": [15, 25], "carriers_hz": [2.44e9]}
    arrays = [small(f"RX-AOA-{name}-v0.4", 40, 16, **loud) for name in ("line4", "line8")]
    release = generate([small("WIDE-v0.4", 16, 8), *arrays], "data")
    results = evaluate("classical", release, ["E-DET-BOX", "E-RX-AOA"]).manifest.scores.results
    assert results["E-DET-BOX"].score > 0
    # Guessing 0 degrees for angles spread evenly over 120 is off by 30 on average.
    assert results["E-RX-AOA"].score < 25
