"""Predictions from outside EMMA, from each fold's scenes to a row in a table of their own."""

import csv
import io
import json
import runpy
import shutil
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import balanced_accuracy_score
from torch.utils.data import DataLoader

from capture_files import npy
from emma.analysis.sources import open_predictions
from emma.datasets import generate
from emma.errors import FoldError, HoldoutAccessError, PolicyError, PredictionSchemaError, UnknownTaskError
from emma.harness.folds import task_folds
from emma.leaderboard import Ledger, create_submission
from emma.schemas import BundleSet, RunManifest
from emma.schemas.run import PROBES_FILE
from forgery import AOA, restate, rewrite
from sealing import SCORE, submit
from support import (
    ROOT,
    TINY,
    contents,
    emma,
    emma_json,
    noise,
    read_json,
    shell,
    small_recipe,
    write,
)

FOLDS = ("indoor_office", "urban_micro")
LOS = "E-LOC-LOS"
WRITE = "write --predictions out --data data --regime fine-tuned -o own"
V1 = ROOT / "tests/formats/v1"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from emma_cli.main import cli; cli(input().split())"


def dev_scenes(folder="data/EMMA-LOC-mini"):
    return pq.read_table(next(Path(folder).glob("dev-*.parquet"))).drop_columns("iq").to_pylist()


def angles(folds=FOLDS, everywhere=False):
    """Rows that miss by 2 degrees in the office, 4 outdoors, and 1 where the fold's model has trained."""
    return [
        [scene["scene_id"], fold, scene["label__aoa_deg"] + (2 + 2 * FOLDS.index(fold) if is_own else 1)]
        for fold in folds
        for scene in dev_scenes()
        if (is_own := scene["environment"] == fold) or everywhere
    ]


def flags():
    """The truth, but always line of sight below 0 dB."""
    return [
        [scene["scene_id"], scene["environment"], "true" if scene["snr_db"] < 0 else scene["label__los_flag"]]
        for scene in dev_scenes()
    ]


def save(rows, task="E-LOC-AOA", header=("scene_id", "fold", "prediction"), encoding="utf-8", **dialect):
    Path("out").mkdir(exist_ok=True)
    with open(f"out/{task}.csv", "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows([header, *rows])


def save_parquet(rows, task):
    Path(f"out/{task}.csv").unlink(missing_ok=True)
    columns = dict(zip(("scene_id", "fold", "prediction"), map(list, zip(*rows, strict=True)), strict=True))
    pq.write_table(pa.table(columns), f"out/{task}.parquet", compression="zstd")


def results(line=WRITE):
    return emma_json(line)["runs"][0]["scores"]["results"]


def post(name, bundles="own"):
    emma(f"submit {bundles} --name {name} --submitter bo -o {name} --data data --board board")
    emma(f"rescore {name} --data data --board board --by cy -o audit")


def test_a_fold_trains_on_the_other_groups_and_tests_on_its_own(chain):
    train = pq.read_table("data/EMMA-LOC-mini/train-00000.parquet").to_pylist()
    folds = task_folds("data", "e-loc-aoa")
    assert tuple(fold.name for fold in folds) == FOLDS
    for fold in folds:
        others = [scene for scene in train if scene["environment"] != fold.name]
        assert list(fold.train.scene_ids) == [scene["scene_id"] for scene in others]
        assert list(fold.labels) == [scene["label__aoa_deg"] for scene in others]
        assert set(fold.test.scene_ids) == {row[0] for row in angles([fold.name])}
        iq, targets = next(iter(DataLoader(fold.examples, 5)))
        assert np.array_equal(iq[4].ravel(), np.frombuffer(others[4]["iq"], "<i2") / 32768)
        assert targets.tolist() == pytest.approx([scene["label__aoa_deg"] for scene in others[:5]])
    with pytest.raises(UnknownTaskError, match="Did you mean 'E-LOC-AOA'"):
        task_folds("data", "E-LOC-AO")


def test_the_example_reaches_a_rescored_row_apart_from_the_frozen_ones(chain):
    example = runpy.run_path(str(ROOT / "examples/fine_tune.py"))
    example["main"](["data", "E-LOC-AOA", LOS, "--steps=2", "-o", "out"])
    emma(f"{WRITE} --name iq-small --parameters 1000000")
    post("tuned")
    frozen, tuned = emma_json("leaderboard board")
    assert (frozen["regime"], frozen["rank"], frozen["not_apart_from"]) == ("frozen", 1, [])
    assert (tuned["regime"], tuned["rank"], tuned["rescored_by"]) == ("fine-tuned", 1, ["cy"])
    assert read_json("tuned/submission.json")["runs"][0]["parameters"] == 1_000_000
    for format, mark, count in (
        ("table", "rank ", 2),
        ("markdown", "| rank", 2),
        ("latex", r"\begin{tab", 2),
    ):
        text = emma(f"leaderboard board --format {format}").stdout
        above, below = text.split("Fine-tuned models")
        assert "tiny" in above and "tuned" not in above and "tiny" not in below and text.count(mark) == count
    table = csv.DictReader(io.StringIO(emma("leaderboard board --format csv").stdout))
    assert [row["regime"] for row in table] == ["frozen", "fine-tuned"]
    assert "`emma rescore`" in emma("replay tuned --data data --backbone {} -o r", TINY, code=3).stderr
    assert not Path("r").exists()


def test_scores_are_those_of_the_predictions_with_or_without_the_other_groups(chain):
    save(angles())
    save(flags(), LOS)
    own = results()
    assert own["E-LOC-AOA"]["folds"] == pytest.approx({"indoor_office": 2, "urban_micro": 4})
    assert own["E-LOC-AOA"]["in_distribution"] is own["E-LOC-AOA"]["ood_gap"] is None
    pairs = [
        (row[1], scene["label__los_flag"], row[2]) for row, scene in zip(flags(), dev_scenes(), strict=True)
    ]
    by_fold = [np.array([pair[1:] for pair in pairs if pair[0] == fold]).T for fold in FOLDS]
    assert own[LOS]["score"] == pytest.approx(fmean(balanced_accuracy_score(*fold) for fold in by_fold))
    save(angles(everywhere=True))
    whole = results()["E-LOC-AOA"]
    assert (whole["score"], whole["in_distribution"]) == pytest.approx((3, 1))


def test_each_regime_is_ranked_alone_and_a_partial_row_not_at_all(chain):
    save(angles())
    save(flags(), LOS)
    emma(WRITE)
    post("tuned")
    emma(WRITE.replace("fine-tuned", "from-scratch"))
    post("scratch")
    assert emma_json("compare run scratch")
    save(angles(FOLDS[1:], everywhere=True))
    assert "lacks the folds indoor_office" in emma(WRITE, code=3).stderr
    angle = results(f"{WRITE} --partial")["E-LOC-AOA"]
    assert (angle["scenes"], angle["in_distribution"]) == (len(angles(FOLDS[1:])), None)
    post("part")
    rows = {row["model"]: row for row in emma_json("leaderboard board")}
    assert [(name, row["rank"], row["partial"]) for name, row in rows.items()] == [
        ("tiny", 1, False),
        ("tuned", 1, False),
        ("part", 0, True),
        ("scratch", 1, False),
    ]
    assert rows["part"]["ood_avg"] is None and rows["part"]["task_scores"]["E-LOC-AOA"] == pytest.approx(4)
    assert read_json(f"board/scores/{rows['part']['submission_id']}.json")["ood_avg"] is None
    assert "partial: E-LOC-AOA lacks 1 fold" in emma("leaderboard board").stdout
    with pytest.raises(PredictionSchemaError, match="is partial"):
        open_predictions("part", "data")


def test_files_as_people_save_them_give_the_same_bytes(chain):
    save(angles(), lineterminator="\n")
    save(flags(), LOS)
    emma(WRITE)
    clean = contents("own")
    indexed = [[number, *row] for number, row in enumerate(reversed(angles()))]
    save([*indexed, [""] * 4], header=("", "Scene ID", "Fold", "Prediction "), encoding="utf-8-sig")
    for spelling in (str.upper, str.title, {"true": "1.0", "false": "0.0"}.get):
        save([[scene, fold, spelling(flag)] for scene, fold, flag in flags()], LOS)
        emma(WRITE)
        assert contents("own") == clean
    save([[scene, fold.upper(), str(deg).replace(".", ",")] for scene, fold, deg in angles()], delimiter=";")
    save_parquet([[scene, fold, flag == "true"] for scene, fold, flag in flags()], LOS)
    write("out/.E-LOC-AOA.csv", "litter")
    emma(WRITE)
    assert contents("own") == clean
    save_parquet(angles(), "E-LOC-AOA")
    shell([sys.executable, "-c", WITHOUT_TORCH], input=WRITE)
    assert contents("own") == clean


def test_faults_are_refused_by_name_and_nothing_is_written(chain):
    (scene, fold, _), *rest = rows = angles()
    train = pq.read_table("data/EMMA-LOC-mini/train-00000.parquet")["scene_id"][0].as_py()
    for task, changed, words in [
        ("E-LOC-AOA", rest, [f"fold {fold} lacks 1 ", scene]),
        ("E-LOC-AOA", [*rows, rows[0]], ["repeated scene", scene, f"line {len(rows) + 2}"]),
        ("E-LOC-AOA", [*rows, [train, fold, 1]], ["unknown scene", train]),
        ("E-LOC-AOA", [[scene, "moon", 1], *rest], ["unknown fold", "'moon'", "urban_micro"]),
        ("E-LOC-AOA", [*rows, [scene, FOLDS[1], 1]], [f"predicts {scene}, which it does not hold out"]),
        ("E-LOC-AOA", [[scene, fold, "nan"], *rest], [scene, "finite number", "line 2"]),
        ("E-LOC-AOA", [[scene, fold, ""], *rest], [scene, "is empty"]),
        ("E-LOC-AOA", [[scene, fold, "1,234"], *rest], ["line 2", "ambiguous"]),
        ("E-LOC-AOA", [[scene, fold, 1, 5], *rest], ["line 2", "more cells"]),
        ("E-LOC-AOA", rows * 30, ["has over 1,240 rows"]),
        ("E-LOC-AOA", [], ["holds no predictions"]),
        (LOS, [[*flags()[0][:2], "maybe"], *flags()[1:]], ["unknown label 'maybe'", flags()[0][0]]),
        ("E-LOC-AO", rows, ["Did you mean 'E-LOC-AOA'"]),
    ]:
        shutil.rmtree("out", ignore_errors=True)
        save(changed, task)
        refusal = emma(WRITE, code=3).stderr
        assert all(word in refusal for word in [f"out/{task}.csv", *words]), refusal
    shutil.rmtree("out")
    save(rows, header=("scene_id", "fold", "guess"))
    assert "lacks the column prediction" in emma(WRITE, code=3).stderr
    write("out/E-LOC-AOA.parquet", "not Parquet")
    assert "keep one" in emma(WRITE, code=3).stderr
    Path("out/E-LOC-AOA.csv").unlink()
    assert "not readable Parquet" in emma(WRITE, code=3).stderr
    for line in (
        "write -o own",
        f"{WRITE} run",
        "write run --partial -o own",
        "write --predictions out -o own",
    ):
        emma(line, code=2)
    assert not Path("own").exists()


def test_true_beams_captions_and_answers_score_as_perfect():
    generate(small_recipe("BEAM", 8, 8), "data")
    scenes = dev_scenes("data/EMMA-BEAM-mini")
    for spelling in ("{}.0", "[{}, 0, 0]", "[ {}  0 0]"):
        save(
            [[s["scene_id"], s["environment"], spelling.format(s["label__beam"])] for s in scenes],
            "E-CH-BEAM",
        )
        assert results()["E-CH-BEAM"]["score"] == 1
    save_parquet([[s["scene_id"], s["environment"], [4000]] for s in scenes], "E-CH-BEAM")
    assert "'[4000]', which is not a list of one to three beams" in emma(WRITE, code=3).stderr

    shutil.rmtree("out")
    scenes = dev_scenes(V1 / "data/EMMA-S2T-mini")
    for task, label, pick in (("E-S2T-CAP", "caption", min), ("E-S2T-QA", "answer", repr)):
        save(
            [[s["scene_id"], s["environment"], pick(json.loads(s[f"label__{label}"]))] for s in scenes], task
        )
    scored = results(WRITE.replace("--data data", f"--data {V1 / 'data'}"))
    assert [result["normalized"] for result in scored.values()] == pytest.approx([1, 1])


def test_declared_tasks_on_imported_recordings_take_numbers_as_names():
    def imported(unit):
        rows = [f"{npy(noise(64, seed=n) / 9, f'{n}.npy')},{unit(n)},{n},{n % 3}" for n in range(12)]
        write("index.csv", "\n".join(["path,unit,range_m,day", *rows]))
        emma("import index.csv --window 64 --classify unit --regress range_m --hold-out day -o data")

    imported(lambda number: 7 + number % 2)
    for task, offset in (("unit", 0), ("range_m", 0.5)):
        save(
            [
                [scene, f"{fold.name}.0", float(label) + offset]
                for fold in task_folds("data", task)
                for scene, label in zip(fold.test.scene_ids, fold.test.labels(task), strict=True)
            ],
            task,
        )
    emma(WRITE)
    post("tuned")
    assert emma_json("leaderboard board")[0]["task_scores"] == {"range_m": 0.5, "unit": 1}
    imported(lambda number: 9 if number == 0 else 7 + number % 2)
    with pytest.raises(FoldError, match="the classes 9 are scored but missing"):
        task_folds("data", "unit")


def relabel(folder, regime):
    bundles = BundleSet.load(folder)
    for run in bundles.runs:
        run.regime = regime
        run.run_id = run.compute_id()
    bundles.save(Path(folder))


@pytest.mark.parametrize(
    "marks", [{}, {"format_version": "2", "regime": "fine-tuned"}, {"scenes": "held-out"}]
)
def test_a_frozen_bundle_cannot_leave_out_a_fold(chain, marks):
    def without_a_fold(table):
        return table.drop_columns("pred__urban_micro").replace_schema_metadata(marks)

    rewrite("bundles", without_a_fold)
    refusal = emma("validate bundles --data data", code=3).stderr
    assert ("not a bundle of frozen" if "regime" in marks else "lacks the columns") in refusal


def test_a_regime_cannot_be_changed_in_the_manifest_alone(chain):
    save(angles())
    emma(WRITE)
    relabel("own", "frozen")
    assert "not a bundle of frozen predictions" in emma("validate own --data data", code=3).stderr
    frozen = RunManifest.open("run")
    assert frozen.clash_with(frozen.model_copy(update={"regime": "fine-tuned"})) == "regime"


def test_a_holdout_refuses_other_regimes_without_its_labels_or_groups(sealed):
    save(angles())
    for folder in ("blind", "vault"):
        assert (
            "frozen backbones only" in emma(WRITE.replace("--data data", f"--data {folder}"), code=5).stderr
        )
        with pytest.raises(HoldoutAccessError):
            task_folds(folder, LOS)
    marks = {"format_version": "2", "regime": "fine-tuned", "scenes": "held-out"}
    for name in (AOA, f"{LOS}.parquet"):
        rewrite("bundles", lambda table: table.replace_schema_metadata(marks), name)
    relabel("bundles", "fine-tuned")
    refusal = emma(SCORE, submit("tuned"), code=3).stderr
    assert "dev scenes only" in refusal and refusal == emma("validate tuned --data blind", code=3).stderr
    state = Ledger("board").read()
    assert state.entries[-1].kind == "refusal" and state.used_quota["guest"] == 1
    ((_, scoring),) = state.scorings.values()
    scoring.row = scoring.row.model_copy(update={"regime": "fine-tuned", "submission_id": "another"})
    with pytest.raises(PolicyError, match="frozen backbones only"):
        state.check_scoring(scoring)


def test_the_time_per_scene_moves_no_submission(chain):
    for seconds in (0.1, 0.2):
        restate("run/run.json", lambda run, seconds=seconds: setattr(run, "seconds_per_scene", seconds))
        emma("write run -o bundles")
        assert "seconds_per_scene" not in Path("bundles/bundles.json").read_text()
        bundles = BundleSet.load("bundles")
        bundles.runs[0].seconds_per_scene = seconds
        bundles.save(Path("bundles"))
        create_submission("bundles", "again", name="tiny", submitter="ada")
        assert contents("again") == contents("submission")


def test_probes_alone_are_not_written_or_replayed_and_beside_a_recipe_do_no_harm(chain):
    evaluate = "eval --data data --backbone {} --task E-LOC-AOA --head linear -o run"
    replay = "replay run --data data --backbone {}"
    emma(f"{evaluate} --probes-only", TINY)
    for line in ("write run -o own", replay):
        assert "holds only probes" in emma(line, TINY, code=3).stderr
    assert PROBES_FILE in emma_json(evaluate, TINY)["other_files"]
    assert emma_json(replay, TINY)["bit_exact"]
