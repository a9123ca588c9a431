"""What each format version stored still opens whole, and a newer version is refused."""

import shutil
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq
import pytest

from emma import schemas
from emma.datasets import Release, load_recipe
from emma.schemas.base import FORMAT_VERSION
from forgery import entries, restate, rewrite, store
from support import ROOT, edit_json, emma, emma_json, read_json

FORMATS, TEXT = ROOT / "tests/formats", ("E-S2T-CAP", "E-S2T-QA")
ADDED_KINDS = {"rekey": 2, "restore": 2, "admit": 3, "init": 3, "note": 3, "withdraw": 3}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    shutil.copytree(FORMATS / f"v{request.param}", tmp_path, dirs_exist_ok=True)
    return request.param


pytestmark = pytest.mark.usefixtures("stored")


def test_stored_data_verifies_and_regenerates(stored):
    for arguments, scenes in (
        ("data --regenerate", 40),
        ("vault --regenerate", 16),
        ("blind", 16),
        ("real", 26),
    ):
        assert emma_json(f"verify {arguments}")["scenes"] == scenes
    assert load_recipe("recipe.yaml").rfgen == Release.open("data").entry("small").recipe.rfgen
    spacing = "--spacing 0.5" if stored >= 4 else ""
    imported = emma_json(
        f"import export/index.csv --task E-LOC-AOA --window 64 {spacing} --fitting-recipe heads-1 -o again"
    )
    assert imported["content_hash"] == read_json("real/release.json")["content_hash"]


def test_stored_predictions_give_their_stored_scores():
    emma("write run -o again")
    assert read_json("again/bundles.json") == read_json("bundles/bundles.json")
    row = emma_json("score submission --data data --real real --board new")["row"]
    assert row["task_scores"] == pytest.approx(read_json("run/run.json")["task_metrics"], rel=1e-9)
    emma("validate holdout-submission --data blind")
    emma("report run -o run.html")


def test_a_stored_board_verifies_and_is_audited_again(stored):
    emma("ledger verify board --trust steward.key.pub --expect-head receipt.json")
    assert emma_json("audit board --real real -o again") == read_json("audit/audit.json")
    kinds = {row["kind"] for row in emma_json("query 'FROM ledger' board" + " public" * (stored >= 3))}
    known = set(schemas.LedgerEntry.model_json_schema()["properties"]["kind"]["enum"])
    assert kinds == known - {kind for kind, since in ADDED_KINDS.items() if since > stored}
    emma("report board -o board.html")


def test_a_stored_public_board_gives_its_rows_again_from_its_inbox(stored):
    if stored < 3:
        pytest.skip("version 3 added public boards")
    (posted,) = emma_json("leaderboard public")
    assert (posted["withdrawn"], posted["steward_notes"]) == ("Wrong.", ["Noted."])
    assert emma_json("board update public")["added"] == {}
    emma("export wide --format huggingface -o hub")
    emma("board init again --data wide")
    shutil.copytree("public/inbox/me", "again/inbox/me")
    (row,) = emma_json("board update again")["rows"]
    assert (
        row["task_scores"] == pytest.approx(posted["task_scores"], rel=1e-9)
        and "E-DET-BOX" in row["task_scores"]
    )
    assert emma_json("verify wide --regenerate")["scenes"] == 16
    assert emma_json("replay public/inbox/me --data wide --backbone classical --input antennas=2")["agrees"]


def test_stored_frames_and_unlabelled_captures_open_whole(stored):
    if stored < 4:
        pytest.skip("version 4 added them")
    assert [emma_json(f"verify {name}")["scenes"] for name in ("frames", "unlabelled")] == [24, 26]
    (entry,) = Release.open("frames").manifest.datasets
    assert (entry.frames.frames, entry.frames.bins, entry.frames.frame_rate_hz) == (4, 6, 100)
    assert emma_json("replay frames-run --data frames --backbone classical")["agrees"]


def without_text(run):
    run.bundles = [bundle for bundle in run.bundles if bundle.task_id not in TEXT]
    for task in TEXT:
        del run.task_metrics[task], run.prediction_bundle_hashes[task], run.scores.results[task]
    run.scores.ood_avg = fmean(result.normalized for result in run.scores.results.values())


@pytest.mark.slow
def test_a_stored_run_replays_with_its_text_heads():
    assert emma_json("replay run --data data --real real --backbone classical")["agrees"]


def test_a_stored_run_replays_under_its_own_fingerprint_scheme(stored):
    # `test_golden.py` fits one text head of each kind under this recipe, where a replay would fit four.
    for task in TEXT:
        assert pq.read_table(f"run/{task}.parquet") == pq.read_table(FORMATS / f"v1/run/{task}.parquet")
    restate("run/run.json", without_text)
    assert emma_json("replay run --data data --real real --backbone classical")["agrees"]
    if stored >= 3:
        assert emma_json("replay quick-run --data data --backbone classical")["agrees"]
    emma("replay run --data data --real real --backbone classical --option features=spectrum", code=4)


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: run["scores"].update(ood_avg=0.9),
        lambda run: run["scores"]["results"]["E-LOC-AOA"].update(score=1),
        lambda run: run["scores"]["results"]["E-LOC-AOA"].update(normalized=0.9),
        lambda run: run["task_metrics"].update({"E-LOC-AOA": 1}),
    ],
)
def test_a_stored_run_with_an_edited_score_is_not_shown(edit):
    edit_json("run/run.json", edit)
    for command in (
        "write run -o new",
        "query 'FROM scores' run",
        "report run -o page.html",
        "compare run run",
    ):
        assert "altered" in emma(command, code=4).stderr


def test_stored_outputs_are_replaced_by_their_own_commands():
    emma("export real -o export")
    emma("write run -o bundles")
    emma("generate recipe.yaml -o data")
    assert {path.name.split("-")[0] for path in Path("export").glob("*.sigmf-*")} == {"export"}


def test_every_manifest_loads_without_loss(stored):
    kinds = [kind for name in schemas.__all__ if hasattr(kind := getattr(schemas, name), "layout")]
    later = {
        kind for kind, since in ((schemas.EmbeddingsManifest, 2), (schemas.SiteManifest, 3)) if since > stored
    }
    for kind in set(kinds) - {schemas.PreRegistration} - later:  # That one is stored inside the ledger.
        paths = list(Path().rglob(kind.layout.manifest))
        assert paths, kind
        for path in paths:
            assert read_json(path).items() <= kind.load(path).model_dump(mode="json").items()


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("data/release.json", "verify data"),
        ("vault/vault.json", "verify vault"),
        ("blind/blind.json", "verify blind"),
        ("run/run.json", "write run -o new"),
        ("bundles/bundles.json", "validate bundles --data data"),
        ("submission/submission.json", "score submission --data data --board new"),
        ("receipt.json", "ledger verify board --expect-head receipt.json"),
    ],
)
def test_a_newer_manifest_is_refused(file, command):
    edit_json(file, lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1, novelty=1))
    assert "Upgrade EMMA" in emma(command, code=3).stderr


def test_a_newer_ledger_or_bundle_is_refused():
    store("board", [entry | {"format_version": FORMAT_VERSION + 1} for entry in entries("board")])
    rewrite(
        "bundles", lambda table: table.replace_schema_metadata({"format_version": str(FORMAT_VERSION + 1)})
    )
    for command in ("leaderboard board", "validate bundles --data data"):
        assert "Upgrade EMMA" in emma(command, code=3).stderr
