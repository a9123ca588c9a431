"""The places of some models, and which of the others each beats, loses to or cannot be told from."""

import html
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from emma.analysis.comparison import Tests, tested
from emma.analysis.latex_tables import latex_tables
from emma.analysis.results import AVERAGE, Model, Record, Result, Results, ends
from emma.analysis.run_results import read_runs
from emma.analysis.words import listed
from emma.files import REFERENCE, StrPath
from emma.outputs import write_editable
from emma.references.shipped import references
from emma.schemas.run import RunManifest
from emma.schemas.suites import suite_of
from emma.text import printable

_VERBS = {"first is better": "beats", "second is better": "loses to", "not apart": "cannot be told from"}


def _places(models: Results, mean: str) -> dict[Model, int]:
    scores = {m: m.lines[mean].score for m in models if mean in m.lines and not m.has_seen(mean)}
    return {model: 1 + sum(other > own for other in scores.values()) for model, own in scores.items()}


def _in_order(models: Results) -> list[Model]:
    places = [_places(models, mean) for mean in models.means]
    return sorted(models, key=lambda model: [own.get(model, len(models) + 1) for own in places])


class Standings(list[Record]):
    """A table with a row for each model, best first. It prints itself, and `pandas.DataFrame` takes it.

    A row has the model's `place`, its `ood_avg` with the interval from `low` to `high`, and its normalized
    score on each track and task.
    """

    def __init__(self, models: Results) -> None:
        for model in models:
            model.require_scores()
        self._models = models
        self._tests: Tests = {}
        for ranking in models.rankings.values():
            self._tests |= tested(ranking)
            places = _places(ranking, AVERAGE)
            self.extend(_record(model, places.get(model)) for model in _in_order(ranking))

    def to_latex(self, by_track: bool = False) -> str:
        """The table that `emma report -o table.tex` writes, or with `by_track` its short form."""
        return latex_tables(self._models, by_track=by_track, tests=self._tests)

    def save(self, path: StrPath, by_track: bool = False) -> None:
        """Write `to_latex` to a file, unless that holds edits of yours."""
        write_editable(Path(path).parent, Path(path).name, self.to_latex(by_track).encode())

    def __repr__(self) -> str:
        blocks = []
        for ranking in self._models.rankings.values():
            table = tabulate(_cells(ranking), "keys", "plain", disable_numparse=True)
            blocks.append("\n".join([printable(ranking[0].setting.title), table, *self._verdicts(ranking)]))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        parts = []
        for ranking in self._models.rankings.values():
            parts += [
                f"<p><b>{html.escape(ranking[0].setting.title)}</b></p>",
                tabulate(_cells(ranking), "keys", "html", disable_numparse=True),
                *(f"<p>{html.escape(sentence)}</p>" for sentence in self._verdicts(ranking)),
            ]
        return "\n".join(parts)

    def _verdicts(self, models: Results) -> Iterator[str]:
        """On the first model: overall if it has a place there, and otherwise on each of its tracks."""
        first, units = models[0], set()
        means = [mean for mean in models.means if mean in first.lines]
        for mean in [AVERAGE] if first in _places(models, AVERAGE) else means if len(models) > 1 else ():
            where, places = "overall" if mean == AVERAGE else f"on the {mean}", _places(models, mean)
            if first not in places:
                yield printable(f"{first.name} has seen a task, so it has no place {where}.")
                continue
            sentences = [f"{first.name} takes place {places[first]} of {len(places)} {where}."]
            tests = {m: self._tests[m][mean] for m in places if mean in self._tests.get(m, ())}
            units |= {test.over for test in tests.values()}
            for verdict, verb in _VERBS.items():
                if names := [model.name for model, test in tests.items() if test.verdict == verdict]:
                    sentences.append(f"It {verb} {listed(names)}.")
            if len(places) > 1:
                yield printable(" ".join(sentences))
        if units:
            yield f"Each verdict is a paired test over {listed(sorted(units))} at 5%, uncorrected."
        if not means and any(model.reference for model in models):
            yield printable(f"{first.name} has no place, which needs every task of a track.")


def _record(model: Model, place: int | None) -> Record:
    overall = model.lines.get(AVERAGE)
    return {
        "release": model.setting.release_name,
        "place": place,
        "model": model.name,
        "is_reference": bool(model.reference),
        AVERAGE: None,
        **ends(overall.interval if overall else None),
        **{name: line.normalize(line.score) for name, line in model.lines.items() if line.is_main},
    }


def _cells(models: Results) -> list[dict[str, str]]:
    """The means, or where no model has one the tasks' normalized scores."""

    def text(line: Result | None, is_seen: bool) -> str:
        if not line:
            return "-"
        interval = line.normalized_interval if line.task == AVERAGE else None
        span = f" [{interval[0]:z.3f}, {interval[1]:z.3f}]" if interval else ""
        return f"{line.normalize(line.score):z.3f}{span}{' (seen)' if is_seen else ''}"

    places, has_references = _places(models, AVERAGE), any(model.reference for model in models)
    names = models.means if any(name in models[0].lines for name in models.means) else [*models[0].lines]
    return [
        {
            "place": str(places.get(model, "-")),
            "model": printable(model.name) + (" <" if has_references and not model.reference else ""),
            **{printable(name): text(model.lines.get(name), model.has_seen(name)) for name in names},
        }
        for model in _in_order(models)
    ]


def with_references(path: Path, run: RunManifest) -> Results:
    """The `run` in the folder `path`, and its suite's references if they were fitted as it was."""
    suite = suite_of(run.data_release_hash) or ""
    recipes = (
        {RunManifest.open(folder).fitting_recipe for folder in references(suite).values()} if suite else ()
    )
    return read_runs([path, REFERENCE + suite] if run.fitting_recipe in recipes else [path])


def load_results(suite: str) -> Standings:
    """The references' results on a suite such as `air-2`. This needs no data, network or torch."""
    return Standings(read_runs([REFERENCE + suite.removeprefix(REFERENCE)]))
