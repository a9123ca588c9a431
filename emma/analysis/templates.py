"""The one way in which pages are filled in."""

from collections.abc import Sequence
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape

from emma import __version__
from emma.analysis import words
from emma.analysis.results import Result
from emma.leaderboard import wording
from emma.text import is_web_address, printable


@cache
def templates(package: str) -> Environment:
    """A package's templates, and the shared ones. Control characters are spelt out, and HTML is escaped."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__package__, ".")]),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(
        version=__version__, words=words, wording=wording, is_web_address=is_web_address, ticks=_ticks
    )
    return environment


def _ticks(results: Sequence[Result]) -> list[float]:
    """Round numbers for an axis that holds 0, and some normalized `results` with their intervals."""
    from matplotlib.ticker import MaxNLocator

    values = [value for result in results for value in (result.score, *(result.interval or ()))]
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(min(0, *values), max(0.1, *values))
    return [round(float(tick), 9) for tick in ticks]
