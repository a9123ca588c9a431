"""Writing the pages. The same ledger gives the same bytes."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from statistics import fmean

from markupsafe import Markup

from emma.analysis.results import AVERAGE, Model, Results, Setting
from emma.analysis.sources import board_setting, read_board
from emma.analysis.templates import templates
from emma.artifacts import opening_bytes
from emma.board import commands
from emma.hashing import hash_json, short
from emma.leaderboard.rules import BoardState
from emma.leaderboard.store import LeaderboardStore
from emma.schemas.board import DEFAULT_TITLE, LeaderboardRow, SiteManifest
from emma.schemas.built_in import built_in_spec
from emma.schemas.task import task_order

SITE = "site"


@dataclass(frozen=True)
class Ranking:
    """The rows of one release, split and regime."""

    setting: Setting
    models: Results

    @property
    def anchor(self) -> str:
        return f"{self.setting.split}-{short(self.setting.release_hash, 8)}-{self.setting.regime}"

    @cached_property
    def tasks(self) -> dict[str, bool]:
        """Whether each task is in `ood_avg`, with those that are first."""
        counts = {task: self._counts(task) for task in self.models.columns if task != AVERAGE}
        return dict(sorted(counts.items(), key=lambda item: (not item[1], task_order(item[0]))))

    def _counts(self, task: str) -> bool:
        release, details = self.setting.release, self.models.details(task)
        if details and task.endswith(f".{details.axis}"):
            return False
        spec = release.task(task).spec if release and task in release.manifest.tasks else built_in_spec(task)
        return spec.in_ood_avg if spec else "@" not in task and not (details and details.unranked)

    def ood_gap(self, model: Model) -> float | None:
        """The mean over those tasks of `ood_avg` that have one, weighted as they are there."""
        gaps: dict[tuple[bool, str], list[float]] = {}
        for task, details in model.details.items():
            if self.tasks[task] and details.ood_gap is not None:
                part = (bool(details.archive), details.archive or task.partition("@")[0])
                gaps.setdefault(part, []).append(details.ood_gap)
        return fmean(map(fmean, gaps.values())) if gaps and AVERAGE in model.results else None


def _page_of(model: Model) -> str:
    """One page holds all rows that a submitter posted under one name."""
    assert model.posting is not None
    return f"models/{short(hash_json([model.posting.row.submitter, model.name]), 16)}.html"


def _inline(name: str) -> tuple[Markup, str]:
    """A style sheet or script, and the hash by which a page's policy allows it and no other."""
    text = files(__package__).joinpath(name).read_text(encoding="utf-8")
    return Markup(text), "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _pages(store: LeaderboardStore, state: BoardState, rows: Sequence[LeaderboardRow]) -> dict[str, bytes]:
    releases, pins = store.releases(state), state.ranked_releases
    results = read_board(store, state, rows, releases)
    # Pinned releases come first, and have a table even without a row.
    settings, filled = list(results.rankings), {row.data_release_hash for row in rows}
    settings += [board_setting(state, digest, releases[digest]) for digest in pins if digest not in filled]
    places = {digest: place for place, digest in enumerate(pins)}
    settings.sort(key=lambda setting: places.get(setting.release_hash, len(places)))
    rankings = {own: Ranking(own, results.rankings.get(own, Results())) for own in settings}
    in_order = Results(model for ranking in rankings.values() for model in ranking.models)
    shared = {
        "title": state.setup.title if state.setup else DEFAULT_TITLE,
        "state": state,
        "setup": state.setup,
        "rankings": rankings,
        "page_of": _page_of,
        "style": _inline("style.css"),
        "script": _inline("sort.js"),
        "commands": commands,
    }

    def page(template: str, **own: object) -> bytes:
        return templates(__package__).get_template(template).render(shared | own).encode()

    return {
        "index.html": page("index.html", root="", pairings=in_order.real_and_synthetic()),
        "guide.html": page("guide.html", root="", releases=releases),
        **{name: page("model.html", root="../", models=own) for name, own in in_order.by(_page_of).items()},
    }


def build_site(store: LeaderboardStore, state: BoardState, rows: Sequence[LeaderboardRow]) -> None:
    """Replace the board's `site`, which keeps itself out of git, unless it has these pages already."""
    folder, content = store.ledger.folder / SITE, {".gitignore": b"*\n", **_pages(store, state, rows)}
    manifest = SiteManifest(head=state.records[-1][0].hash, files=sorted(content))
    content[manifest.layout.manifest] = manifest.to_bytes()
    if all(opening_bytes(folder / name) == data for name, data in content.items()):
        return
    with manifest.layout.replace(folder) as staging:
        (staging / "models").mkdir()
        for name, data in content.items():
            (staging / name).write_bytes(data)
