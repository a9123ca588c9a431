import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from capture_files import raw, samples
from emma.datasets import dump_recipe
from emma.harness import BackboneSpec, load_backbone
from models import Tiny
from support import MODELS, ROOT, contents, emma, flip_byte, shell, small_recipe, write

AUDIT = ROOT / "examples/audit.sh"


def test_a_model_pretrained_on_captures_and_the_generator_names_both_on_a_board(finished_chain, monkeypatch):
    script, data = ROOT / "examples/pretrain_with_captures.py", finished_chain / "data"
    os.mkdir("roof")
    raw("roof/day.cs8", samples(length=4096), "i1")
    emma("import roof --unlabelled --window 128 -o pool")
    write("small.yaml", dump_recipe(small_recipe()))
    monkeypatch.setattr(sys, "argv", ["", "pool", "--recipes=small.yaml", "--steps=4", "-o", "mixed.pt"])
    runpy.run_path(str(script), run_name="__main__")
    emma("eval --data {} --backbone {} --checkpoint mixed.pt -o run", data, f"{script}:build")
    emma("write run -o bundles")
    emma("submit bundles --name mixed --submitter ada -o submission --data {} --board board", data)
    assert "pretrained on generator, other: roof" in emma("leaderboard board").stdout


@pytest.mark.slow
def test_the_sweep_gives_the_same_bytes_in_parallel_and_redoes_only_what_changed():
    shutil.copytree(ROOT / "examples/sweep", "serial")
    shutil.copy(MODELS, "serial/model.py")
    write("serial/small.yaml", dump_recipe(small_recipe(carriers_hz=[3.5e9])))
    os.mkdir("serial/checkpoints")
    for name in ("early", "late"):
        torch.save(Tiny().state_dict(), f"serial/checkpoints/{name}.pt")
    shutil.copytree("serial", "parallel")

    def make(folder, flags=""):
        env = {"EMMA_CACHE": os.path.abspath(f"{folder}/cache"), "MAKEFLAGS": ""}
        return shell(f"make -C {folder} {flags} RECIPES=small.yaml BACKBONE=model.py:Tiny", env=env).stdout

    make("serial")
    make("parallel", "-j4")
    for part in ("data", "bundles", "submissions"):
        assert contents(f"serial/{part}") == contents(f"parallel/{part}") != {}
    assert "late" in Path("parallel/leaderboard.md").read_text()
    make("parallel", "-q")
    Path("parallel/checkpoints/late.pt").touch()
    again = make("parallel")
    assert again.count("emma eval") == 1 and "emma generate" not in again
    make("parallel", "-q")


@pytest.mark.slow
def test_the_auditors_script_checks_an_open_board_and_a_closed_one(sealed):
    command = [AUDIT, "board", "out", "steward.key.pub", "second.key.pub"]
    assert (
        "re-scores to the posted row"
        in shell(command, env={"EMMA_DATA": "vault", "RECEIPT": "receipt.json"}).stdout
    )
    emma("steward close --sealed vault --board board --key steward.key")
    shutil.rmtree("out")
    assert "1 rows re-score" in shell(command).stdout and Path("out/board.html").exists()
    flip_byte(next(Path("board/submissions").rglob("*.parquet")))
    shell(command, code=4)


@pytest.mark.slow
def test_the_training_script_gives_weights_that_load():
    script = ROOT / "examples/train_iq_small.py"
    shell([sys.executable, script, "work", "--scenes=32", "--steps=2", "-o", "new.safetensors"])
    trained, untrained = (
        load_backbone(BackboneSpec("iq-small", *args)).model
        for args in (["new.safetensors"], [None, {"trained": "false"}])
    )
    assert not torch.equal(trained.embed_band.weight, untrained.embed_band.weight)
