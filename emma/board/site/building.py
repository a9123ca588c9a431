"""Writing the pages. The same ledger and EMMA give the same bytes."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files

from markupsafe import Markup

from emma.analysis.board_results import board_setting, read_board
from emma.analysis.results import Model, Results, Setting
from emma.analysis.templates import templates
from emma.board import commands
from emma.board.site import downloads
from emma.board.site.rankings import Ranking, breakdowns, row_of, what_it_saw
from emma.datasets.release import Release
from emma.hashing import hash_json, short
from emma.leaderboard.rules import BoardState
from emma.leaderboard.store import LeaderboardStore
from emma.primitives import Split
from emma.references.about import ABOUT, About
from emma.schemas.board import DEFAULT_TITLE, LeaderboardRow, SiteManifest

SITE = "site"


def _page_of(model: Model) -> str:
    """One page holds all rows that a submitter posted under one name, or all results of a reference."""
    if model.reference:
        return f"models/ref-{model.name}.html"
    return f"models/{short(hash_json([row_of(model).submitter, model.name]), 16)}.html"


def _about(model: Model) -> About | None:
    """The record of a reference, also for a row that names its backbone."""
    if model.reference:
        return ABOUT.get(model.name)
    name = model.run.backbone.name if model.runs and model.run.backbone else None
    return next((own for own in ABOUT.values() if own.backbone == name), None)


def _inline(*sources: tuple[str, str]) -> tuple[Markup, str]:
    """A style sheet or script from packages' files, and the hash by which a page's policy allows only it."""
    text = "".join(files(package).joinpath(name).read_text(encoding="utf-8") for package, name in sources)
    return Markup(text), "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _rankings(state: BoardState, results: Results, releases: Mapping[str, Release]) -> dict[Setting, Ranking]:
    """Pinned releases come first. They and a sealed one have a ranking even without a row."""
    pinned = [board_setting(state, digest, releases[digest]) for digest in state.ranked_releases]
    settings = [*pinned, *results.rankings]
    if (sealed := state.data_release_hash) and not settings:
        settings.append(replace(board_setting(state, sealed, releases[sealed]), split=Split.HOLDOUT))
    places = {digest: place for place, digest in enumerate(state.ranked_releases)}
    settings.sort(key=lambda setting: places.get(setting.release_hash, len(places)))
    return {own: Ranking(own, results.rankings.get(own, Results())) for own in settings}


def _pairings(rankings: Sequence[Ranking]) -> list[list[tuple[Model, Model]]]:
    """A row that states a reference's fingerprint is left out, so that no model is two points."""
    models = [model for ranking in rankings for model in ranking.standing]
    shipped = {model.fingerprint for model in models if model.reference}
    return Results(
        own for own in models if own.reference or own.fingerprint not in shipped
    ).real_and_synthetic()


def _files(store: LeaderboardStore, state: BoardState, rows: Sequence[LeaderboardRow]) -> dict[str, bytes]:
    releases = store.releases(state)
    results = read_board(store, state, rows, releases)
    rankings = _rankings(state, results, releases)
    pairings = _pairings(list(rankings.values()))
    tables = {name: own for ranking in rankings.values() for name, own in downloads.tables_of(ranking) if own}
    for number, pairs in enumerate(pairings, 1):
        tables[f"synthetic-against-real-{number}"] = downloads.paired_table(pairs)
    shared = {
        "title": state.setup.title if state.setup else DEFAULT_TITLE,
        "state": state,
        "setup": state.setup,
        "rankings": rankings,
        "tables": tables,
        "page_of": _page_of,
        "about": _about,
        "what_it_saw": what_it_saw,
        "breakdowns": breakdowns,
        "style": _inline(("emma.analysis", "scroll.css"), (__package__, "style.css")),
        "script": _inline((__package__, "tables.js")),
        "commands": commands,
        "audit": commands.audit(m.posting.submission for m in results if m.posting and m.posting.submission),
    }
    content = {}

    def page(path: str, template: str, **own: object) -> None:
        own["root"] = "../" * path.count("/")
        content[path] = templates(__package__).get_template(template).render(shared | own).encode()

    page("index.html", "index.html", pairings=pairings)
    page("guide.html", "guide.html", releases=releases)
    for path, models in Results(m for own in rankings.values() for m in own.models).by(_page_of).items():
        page(path, "model.html", models=models)
    for ranking in rankings.values():
        page(f"tasks/{ranking.anchor}.html", "tasks.html", ranking=ranking)
        for key, sheet in ranking.tasks.items():
            page(f"tasks/{ranking.anchor}-{key}.html", "task.html", ranking=ranking, task=sheet)
        for name in ranking.archives:
            page(f"archives/{ranking.anchor}-{name}.html", "archive.html", ranking=ranking, archive=name)
    for name, records in tables.items():
        content |= downloads.files_of(name, records)
    return content


def build_site(store: LeaderboardStore, state: BoardState, rows: Sequence[LeaderboardRow]) -> None:
    """Replace the board's `site`, which keeps itself out of git, unless it has these files already."""
    folder, content = store.ledger.folder / SITE, {".gitignore": b"*\n", **_files(store, state, rows)}
    manifest = SiteManifest(head=state.records[-1][0].hash, files=sorted(content))
    content[manifest.layout.manifest] = manifest.to_bytes()
    if all((path := folder / name).is_file() and path.read_bytes() == data for name, data in content.items()):
        return
    with manifest.layout.replace(folder) as staging:
        for name, data in content.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(data)
