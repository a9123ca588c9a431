"""How far the interval of a rank correlation can be trusted."""

from benchmarks.sections import Rows
from simulated_rankings import coverage


def agreement_coverage() -> Rows:
    """How often the 95% interval holds the true tau, in 2,000 draws of normal scores."""
    for count in (4, 5, 8, 12):
        shares = {f"True tau {tau}": f"{coverage(count, tau, 2000):.1%}" for tau in (0, 0.4, 0.8)}
        yield {"Backbones": count, **shares}
