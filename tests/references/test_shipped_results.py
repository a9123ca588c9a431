"""The results that ship with EMMA."""

import json
import re
import shutil
import sys
import tomllib

import pytest

from benchmarks import figures, shipped_tables
from emma.datasets import generate
from emma.harness import evaluate
from emma.references import resamples
from emma.references.shipped import FOLDER, references
from emma.schemas import RunManifest
from emma.schemas.suites import SUITE_HASHES
from support import ROOT, emma, shell, write

EVERY = sorted(FOLDER.glob("*/*"))


def test_they_are_small_and_both_small_suites_have_the_same_ten():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) <= 5e6
    assert references("air-2").keys() == references("mini-v0.4").keys()
    assert len(references("air-2")) >= 10 and "random-kernels" in references("air-2")


def test_the_large_suite_has_every_baseline():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert references("v0.4").keys() == project["entry-points"]["emma.backbones"].keys()


def test_each_is_a_whole_honest_run_whose_resamples_give_its_intervals():
    for folder in EVERY:
        run = RunManifest.open(folder)
        assert run.data_release_hash == SUITE_HASHES[folder.parent.name]
        assert run.scores.complete and not (run.seed or run.quick) and run.backbone.pretrained_on
        assert not any(test.memorized for test in run.memorization.values()), folder
        tasks = resamples.read(folder, run.scores)
        assert tasks.keys() == run.scores.results.keys()
        for own in tasks.values():
            # A metric's range may cut off one end.
            assert any(
                a == pytest.approx(b) for a, b in zip(own.estimate.interval, own.result.interval, strict=True)
            )


def test_air_2_ranks_enough_archives_on_every_track():
    scores = RunManifest.open(references("air-2")["classical"]).scores
    assert len(scores.by_archive) >= 16 and len(scores.tracks) == 3
    assert min(len(track.by_archive) for track in scores.tracks.values()) >= 3
    assert any(own.in_ood_avg and "distance" in own.metric for own in scores.results.values())


@pytest.mark.parametrize("section", shipped_tables.SECTIONS, ids=lambda section: section.__name__)
def test_the_manuals_tables_follow_from_them(section):
    stored = json.loads((figures.RESULTS / f"{section.__name__}.json").read_bytes())["rows"]
    assert stored == list(section()), f"Run `make evidence ARGS={section.__name__}`."


def test_a_report_of_them_needs_no_data_network_or_torch(own_cache):
    script = "import sys, socket; socket.socket.connect = None; from emma_cli.main import cli\n"
    script += "cli(['report', 'ref:air-2'], standalone_mode=False)\n"
    script += "assert not {'torch', 'matplotlib', 'scipy.stats'} & set(sys.modules)"
    printed = shell([sys.executable, "-c", script]).stdout
    assert all(name in printed for name in references("air-2")) and not own_cache.exists()


def test_a_message_calls_one_by_its_name():
    warned = emma("agreement ref:v0.4 ref:air-2").stderr
    assert "ref:air-2/whisper-tiny is left out" in warned and str(FOLDER) not in warned


def require_same(run, shipped):
    for task, own in run.scores.results.items():
        theirs = shipped.scores.results[task]
        assert own.folds == pytest.approx(theirs.folds, rel=1e-4), task
        assert own.interval == pytest.approx(theirs.interval, rel=1e-4), task
    assert run.backbone.fingerprint == shipped.backbone.fingerprint


def test_a_references_score_on_a_task_follows_from_its_backbone():
    run = evaluate("random-kernels", generate("EMMA-AMC-mini-v0.3", "data"), secondary=False).manifest
    require_same(run, RunManifest.open(references("mini-v0.4")["random-kernels"]))


@pytest.mark.slow
def test_a_whole_reference_follows_from_its_backbone(own_cache):
    run = evaluate("random-kernels", "mini-v0.4", secondary=False).manifest
    require_same(run, RunManifest.open(references("mini-v0.4")["random-kernels"]))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_table_of_all_ten_fits_a_page_in_type_that_can_be_read():
    emma("report ref:air-2 -o table.tex")
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    measuring = r"\def\resizebox#1#2#3{\sbox0{#3}\typeout{Widths \the\wd0 \space\the\linewidth}}"
    write("paper.tex", preamble + measuring + r"\begin{document}Text.\input{table}\end{document}")
    log = shell("pdflatex -interaction=nonstopmode paper.tex").stdout
    natural, line = map(float, re.search(r"Widths (.+)pt (.+)pt", log).groups())
    assert 9 * line / natural >= 7  # In points, from \small.
