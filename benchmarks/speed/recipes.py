"""The time of probes and of a quick look, beside that of the ranked heads."""

from benchmarks import measure
from benchmarks.evidence.store import FOLDER, release, run
from benchmarks.sections import Rows


def probes() -> Rows:
    """Whole commands on `mini`, with `classical`'s embeddings in the cache."""
    data = release("mini")
    run(data, "classical")
    command = ("eval", "--data", data, "--backbone", "classical", "-o", FOLDER / "runs" / "timed")
    ranked = measure.emma(*command)
    probed = measure.emma(*command, "--probes-only", "--shots", "1,5,25", "--repeats", 3)
    for name, cost in {"The ranked recipe": ranked, "Linear probes, 3 shot counts, 3 draws": probed}.items():
        yield {
            "Heads": name,
            "Wall time (s)": f"{cost.wall_s:.1f}",
            "Ratio": f"{cost.wall_s / ranked.wall_s:.2f}",
        }


def quick() -> Rows:
    """Whole commands on v0.3, with `classical`'s embeddings in the cache."""
    data = release("v0.3")
    command = ("eval", "--data", data, "--backbone", "classical", "-o", FOLDER / "runs" / "timed")
    measure.emma(*command, "--quick")  # Fills the cache.
    costs = {"`heads-2`": measure.emma(*command), "`--quick`": measure.emma(*command, "--quick")}
    for name, cost in costs.items():
        ratio = cost.wall_s / costs["`heads-2`"].wall_s
        yield {"Heads": name, "Wall time (s)": f"{cost.wall_s:.0f}", "Ratio": f"{ratio:.3f}"}
