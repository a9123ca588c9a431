"""Where the shipped results are. Each is a run's folder with resamples in place of its predictions."""

from pathlib import Path

from emma.errors import UsageError, suggest
from emma.files import REFERENCE, StrPath

FOLDER = Path(__file__).with_name("results")


def suites() -> list[str]:
    """Those that have references."""
    return sorted(folder.name for folder in FOLDER.glob("*"))


def references(suite: str) -> dict[str, Path]:
    """The folders of a suite's references, by name."""
    return {path.parent.name: path.parent for path in sorted(FOLDER.glob(f"{suite}/*/run.json"))}


def named(path: StrPath) -> dict[str, Path]:
    """The folders that `ref:SUITE` or `ref:SUITE/NAME` stands for, by the second form."""
    suite, _, name = Path(path).as_posix().removeprefix(REFERENCE).partition("/")
    if suite not in suites():
        raise UsageError(f"{path}: EMMA ships no results for '{suite}'. {suggest(suite, suites())}")
    known = references(suite)
    if name and name not in known:
        raise UsageError(f"{path}: {suite} has no reference '{name}'. {suggest(name, known)}")
    return {f"{REFERENCE}{suite}/{own}": folder for own, folder in known.items() if name in ("", own)}


def picture_of(task: str) -> Path:
    """Where the picture of a built-in suite's task is."""
    return FOLDER.with_name("pictures") / f"{task}.png"
