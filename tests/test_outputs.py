"""An output never costs a user a file."""

import errno
import os
import shutil
import threading
from pathlib import Path

import psutil
import pytest

from emma.datasets import generate
from emma.errors import OutputError
from emma.harness import Evaluator, PredictionWriter
from emma.tasks import LeaveOneEnvironmentOut, TaskRegistry
from emma_cli.options import OutputPath
from emma_cli.reference import contexts
from models import Tiny
from sealing import SCORE, finished_sealed
from support import ROOT, TINY, contents, emma, shell, small_recipe, write

BOARD = "--board board --key steward.key"
HOLDOUT = f"--data data --blind blind --backbone {TINY}"
COMMANDS = {
    "recipe list": "",
    "recipe hash": "recipe.yaml",
    "generate": "recipe.yaml",
    "catalog list": "",
    "catalog get": "radioml-2016 --from recipe.yaml",
    "import": "stored/export/index.csv --task E-LOC-AOA --window 64",
    "export": "data",
    "inspect": "data EMMA-LOC-mini-01000000",
    "controls": "--data data",
    "backbone list": "",
    "task list": "",
    "site list": "",
    "site show": "suburb-1",
    "site trace": "suburb",
    "eval": f"--data data --backbone {TINY}",
    "embed": f"--data data --backbone {TINY}",
    "predict": HOLDOUT,
    "replay": f"submission {HOLDOUT}",
    "cache": "",
    "cache list": "",
    "write": "run",
    "validate": "bundles --data blind",
    "submit": "bundles --name new --submitter guest --key guest.key",
    "prereg": f"--backbone {TINY} --board board --key lab.key",
    "score": f"submission --data vault {BOARD}",
    "rescore": "submission --data vault --board board --by me",
    "leaderboard": "board",
    "ledger show": "board",
    "board note": f"sub-000000 --reason a {BOARD}",
    "board withdraw": f"sub-000000 --reason a {BOARD}",
    "steward admit": f"--member stranger.key.pub {BOARD}",
    "steward keygen": "",
    "steward seal": "recipe.yaml --key steward.key --sealed new-vault --board new-board",
    "steward unseal": f"--sealed vault {BOARD}",
    "steward attest": f"stored/replay {BOARD}",
    "steward rekey": f"--member guest=stranger.key.pub {BOARD}",
    "steward close": f"--sealed vault {BOARD}",
    "audit": "stored/board",
    "compare": "run submission --data vault",
    "agreement": "run",
    "query": "'SELECT 1'",
    "report": "board",
}
OWN_KIND = {
    "generate": "release.json",
    "catalog get": "release.json",
    "import": "release.json",
    "steward seal": "release.json",
    "export": "export.json",
    "eval": "run.json",
    "embed": "embeddings.json",
    "predict": "run.json",
    "replay": "replay.json",
    "write": "bundles.json",
    "submit": "submission.json",
    "rescore": "rescoring.json",
    "steward unseal": "blind.json",
    "audit": "audit.json",
}
OUTPUT_FLAGS = {"--output", "--receipt", "--plot", "--public"}
OUTPUTS = [
    (context.command_path.removeprefix("emma "), parameter)
    for context in contexts()
    for parameter in context.command.params
    if isinstance(parameter.type, OutputPath) or OUTPUT_FLAGS & set(parameter.opts)
]
THOROUGH = {"query --output", "score --receipt", "write --output"}
"""A file, a receipt and a folder, which meet every target. Each other output meets ALWAYS, and a share."""
ALWAYS = {"steward.key", "link.png", "backup", "board/ledger.jsonl", "vault/vault.json", "prereg"}
ALWAYS |= {"data/EMMA-LOC-mini/train-00000.parquet", ".", "board", "vault", "stored/run", "stored/data"}
SHARES = 16


@pytest.fixture(scope="module")
def everything(once, tmp_path_factory):
    """A folder with each kind of stored file, and its contents. No test may change it."""
    folder = shutil.copytree(finished_sealed(once), tmp_path_factory.mktemp("everything"), dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/formats/v1", folder / "stored")
    (folder / "link.png").symlink_to("steward.key")
    shutil.copy(folder / "vault/vault.json", folder / "backup")
    shutil.copy(ROOT / "plugins/emma_scenes/sites/open_land-1.site", folder / "own.site")
    return folder, contents(folder)


@pytest.mark.parametrize(
    ("command", "option"), OUTPUTS, ids=[f"{command} {option.opts[-1]}" for command, option in OUTPUTS]
)
def test_no_output_harms_a_stored_file(everything, monkeypatch, command, option):
    place, before = everything
    monkeypatch.chdir(place)
    spared = ("prereg", "other-weights", "other-seed")  # Plain text, which a table may replace.
    spared += ("own.site",) * (command == "site trace")
    files = [
        Path(name) for name in before if name not in spared and ".git" not in name and ".lock" not in name
    ]
    # One of each kind: by its artifact, depth and extension.
    targets = list({(path.parts[:2], len(path.parts), path.suffix): path for path in files}.values())
    if "--receipt" in option.opts:
        targets = [path for path in targets if path.name != "receipt.json"] + [Path("prereg")]
    folders = {parent for path in targets for parent in path.parents}
    if not option.type.is_file:
        is_own = {folder for folder in folders if (folder / OWN_KIND[command]).exists()}
        folders -= {folder for folder in is_own if not {"board", "vault", "audit"} & set(folder.parts[:-1])}
    required = [o for c, o in OUTPUTS if c == command and o.required and o is not option]
    others = " ".join(f"{other.opts[-1]} fresh" for other in required)
    line = f"{command} {COMMANDS[command]} {others} {option.opts[-1]} {{}}"
    targets += sorted(folders)
    if f"{command} {option.opts[-1]}" not in THOROUGH:
        share = targets[OUTPUTS.index((command, option)) % SHARES :: SHARES]
        targets = [path for path in targets if path in share or str(path) in ALWAYS]
    for target in targets:
        refusal = emma(line, target, code=(2, 3)).stderr
        assert "OutputError" in refusal or "separate folders" in refusal, (target, refusal)
    assert contents(".") == before


@pytest.mark.parametrize(
    "command",
    [
        "generate data/recipes/EMMA-LOC-mini.yaml -o data",
        "generate child.yaml -o data",
        "submit submission --name a --submitter b -o submission",
        "validate bundles --data data -o bundles",
        "prereg --backbone model.py:Tiny --board board --receipt model.py",
    ],
)
def test_an_input_is_never_replaced(chain, command):
    write("child.yaml", "extends: data/recipes/EMMA-LOC-mini.yaml\ndataset_id: child")
    write("model.py", "")
    before = contents(".")
    assert "is an input of this command" in emma(command, code=3).stderr
    assert contents(".") == before


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        ("export data -o sigmf", "sigmf/field.sigmf-data"),
        ("export data -o sigmf", "sigmf/field.index.csv"),
        ("generate recipe.yaml -o data", "data/recipes/mine.yaml"),
        ("generate recipe.yaml -o data", "data/EMMA-LOC-mini/train-00001.parquet"),
        ("generate recipe.yaml -o data", "data/.partial/thesis.tex"),
        ("write run -o bundles", "bundles/E-MINE.parquet"),
        ("write run -o bundles", "bundles/.partial/thesis.tex"),
    ],
)
def test_only_what_the_manifest_lists_is_deleted(chain, command, mine):
    write("recipe.yaml", "extends: EMMA-LOC-mini\nsplits: {train: {count: 4}, dev: {count: 4}}")
    emma(command)
    write(mine, "mine")
    before = contents(".")
    assert Path(mine).name in emma(command, code=3).stderr
    assert contents(".") == before


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        ("export data --format huggingface -o hub", "hub/README.md"),
        ("export data -o sigmf", "sigmf/index.csv"),
        ("export data -o sigmf", "sigmf/*.sigmf-meta"),
        ("generate recipe.yaml -o data", "data/recipes/*.yaml"),
        ("report run -o method.txt", "method.txt"),
        ("report run -o table.tex", "table.tex"),
    ],
)
def test_an_edited_text_is_not_replaced_until_it_is_moved_away(chain, command, edited):
    write("recipe.yaml", "extends: EMMA-LOC-mini\nsplits: {train: {count: 4}, dev: {count: 4}}")
    emma(command)
    path = min(Path().glob(edited))
    path.write_bytes(path.read_bytes() + b"# Ours.\n")
    before = contents(".")
    assert f"{path} was edited" in emma(command, code=3).stderr
    assert contents(".") == before
    path.unlink()
    emma(command)


def test_a_text_without_a_record_is_kept_aside():
    shutil.copytree(ROOT / "tests/formats/v3/hub", "hub")
    write("hub/README.md", "Ours.")
    for licence in ("mit", "cc0-1.0"):
        emma("export {} --format huggingface --licence {} -o hub", ROOT / "tests/formats/v3/wide", licence)
    assert [path.read_text() for path in Path("hub/.emma-replaced").glob("README*")] == ["Ours."]


def test_another_persons_work_is_not_replaced(chain):
    rescore = "rescore submission --data data --board board -o audit --by {}"
    emma(rescore, "bo")
    before = contents(".")
    assert "'ada'" in emma("submit bundles --name b --submitter bo -o submission", code=3).stderr
    assert "'bo'" in emma(rescore, "cy", code=3).stderr
    assert contents(".") == before
    emma("submit bundles --name b --submitter ada -o submission")


def test_every_output_can_be_written_again(sealed):
    for _ in range(2):
        emma(f"{SCORE} --receipt receipt.json", "submission")
        emma("export data -o sigmf")
        emma("import sigmf/index.csv --task E-LOC-AOA --window 256 -o real")
        emma(f"steward unseal --sealed vault {BOARD} -o blind")
        emma("inspect data EMMA-LOC-mini-01000000 --plot scene.svg -o scene.yaml")
        emma("ledger show board -o run.json")
        emma("report board -o board/index.html")
        emma("validate bundles --data blind -o valid.json")
    assert Path("run.json").read_text().startswith("[")


def test_a_kill_while_files_are_swapped_is_mended_by_the_next_run(chain, monkeypatch):
    before, original = contents("bundles"), Path.replace

    def fail_on_the_manifest(path, target):
        if Path(target) == Path("bundles/bundles.json"):
            raise KeyboardInterrupt
        return original(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_the_manifest)
        emma("write run -o bundles", code=130)
    assert not Path("bundles/bundles.json").exists()
    emma("write run -o bundles")
    assert contents("bundles") == before


def test_a_public_key_alone_is_not_replaced():
    write("me.key.pub", "mine")
    emma("steward keygen -o me.key", code=3)
    assert contents(".") == {"me.key.pub": b"mine"}


def test_a_link_a_pipe_and_stdout_are_written_through():
    query = "query 'SELECT 1 AS one' --format csv -o"
    Path("link").symlink_to(write("target", "old"))
    emma(f"{query} link")
    assert Path("link").is_symlink() and Path("target").read_text() == "one\n1\n"
    os.mkfifo("pipe")
    heard = []
    reader = threading.Thread(target=lambda: heard.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    emma(f"{query} pipe")
    reader.join(60)
    assert heard == ["one\n1\n"] and Path("pipe").is_fifo()
    shell(f"emma {query} /dev/stdout >> target")
    assert Path("target").read_text() == "one\n1\n" * 2


@pytest.mark.parametrize("command", ["report run", "leaderboard board", "query 'SELECT 1'"])
def test_a_name_that_promises_another_format_is_refused(chain, command):
    for name in ("figure.pdf", "figure.png", "table.xlsx"):
        assert "this command writes" in emma(f"{command} -o {name}", code=2).stderr
        assert not Path(name).exists()


def test_no_staging_folder_stays_where_an_open_file_cannot_be_deleted(monkeypatch):
    unlink = os.unlink

    def as_on_nfs(path, *, dir_fd=None):
        if any(Path(file.path).name == os.path.basename(path) for file in psutil.Process().open_files()):
            raise OSError(errno.EBUSY, "Device or resource busy")
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", as_on_nfs)
    generate(small_recipe(train=2, dev=2), "data")
    assert not Path("data/.partial").exists()


def test_the_prediction_writer_keeps_out_of_a_run(chain):
    task, before = TaskRegistry.get("E-LOC-AOA", "v0.1"), contents("run")
    result = Evaluator(Tiny(), task, LeaveOneEnvironmentOut(), data="data").run()
    with pytest.raises(OutputError, match="run.json"):
        PredictionWriter("run").write(result, task.id)
    assert contents("run") == before


def test_a_new_board_keeps_out_of_a_folder_with_a_release_of_the_users(sealed):
    write("project/release/release.json", "mine")
    emma("steward seal recipe.yaml --key steward.key --public d --sealed v --board project --count 4", code=3)
    assert Path("project/release/release.json").read_text() == "mine"
