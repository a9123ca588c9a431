"""Recognizing what EMMA stored: which files a folder's manifest lists, and what a loose file is.

Manifests are read as plain JSON here, so that the files of a damaged or newer artifact are protected too.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

LEDGER = "ledger.jsonl"
WRITTEN = ".emma-written"
"""A folder's record of the files that users may edit: a line with the hash and name of each as written."""
BOARD_FOLDERS = ("release", "submissions", "scores", "audits", "replays", "sites")
_READ_BYTES = 4 << 20
_SHARD = re.compile(r"([^/]+)/(train|dev|holdout)-(\d{5,})\.parquet")
_LOOSE_FILES = {
    "a key": rb"\A(\xef\xbb\xbf)?\s*(-----BEGIN [A-Z ]+KEY-----|ssh-ed25519 )",
    "a manifest, ledger or receipt": rb'(?s)\A(\xef\xbb\xbf)?\s*\{.*"format_version"\s*:',
    "a site's pack": rb'(?s)\APAR1.*emma-site.{1,5}\{"format_version"',
    "a recipe": rb"(?m)^(\xef\xbb\xbf)?(extends|dataset_id|rfgen)\s*:",
}

Content = dict[str, Any]


def _is_shard(name: str, entries: list[Content], parts: Callable[[Content], Content]) -> bool:
    match = _SHARD.fullmatch(name)
    return match is not None and any(
        entry["dataset_id"] == match[1]
        and int(match[3]) * entry["shard_scenes"] < parts(entry).get(match[2], {"count": 0})["count"]
        for entry in entries
    )


def _is_pack(name: str, entries: list[Content], secret: Content) -> bool:
    pins = [
        pin for entry in entries if entry.get("recipe") for pin in entry["recipe"]["rfgen"].get("sites", ())
    ]
    return any(name == f"sites/{pin['pack']}.site" for pin in (*pins, *secret.values()))


def _in_release(content: Content, name: str) -> bool:
    entries = content["datasets"]
    recipes = [f"recipes/{entry['dataset_id']}.yaml" for entry in entries if entry.get("recipe")]
    return (
        name in recipes
        or _is_pack(name, entries, {})
        or _is_shard(name, entries, lambda entry: entry["parts"])
    )


def _in_blind_pack(content: Content, name: str) -> bool:
    holdout = content["holdout"]
    return _is_shard(name, content["release"]["datasets"], lambda e: {"holdout": holdout[e["dataset_id"]]})


def _in_vault(content: Content, name: str) -> bool:
    is_pack = _is_pack(name, content["release"]["datasets"], content.get("sites", {}))
    return name.startswith("withheld/") or is_pack or _in_blind_pack(content, name)


def _in_run(content: Content, name: str) -> bool:
    others = [f"{key}.parquet" for key in ("breakdowns", "probes", *content["secondary"])]
    return name in others or any(bundle["rows"] == name for bundle in content["bundles"])


def _in_predictions(content: Content, name: str) -> bool:
    return any(item["rows"] == name for item in (*content["prediction_bundles"], *content["real_bundles"]))


def _in_export(content: Content, name: str) -> bool:
    if name in content["indexes"].values():
        return True
    if content.get("files") is not None:
        return name in content["files"]
    # Format 1 listed only the indexes, and numbered each dataset's recordings.
    recording = r"-\d{2,}-(train|dev)-[\w-]+\.sigmf-(meta|data)"
    return any(re.fullmatch(re.escape(dataset) + recording, name) for dataset in content["indexes"])


def _in_audit(content: Content, name: str) -> bool:
    row, _, file = name.partition("/")
    return row in content["verdicts"] and file in ("rescoring.json", "rescoring.log")


_LISTS: dict[str, Callable[[Content, str], bool]] = {
    "release.json": _in_release,
    "blind.json": _in_blind_pack,
    "vault.json": _in_vault,
    "run.json": _in_run,
    "embeddings.json": lambda content, name: name in content["files"].values(),
    "bundles.json": _in_predictions,
    "submission.json": _in_predictions,
    "export.json": _in_export,
    "audit.json": _in_audit,
    "rescoring.json": lambda content, name: name == "rescoring.log",
    "replay.json": lambda content, name: False,
    "site.json": lambda content, name: name in content["files"],
    LEDGER: lambda content, name: name.partition("/")[0] in BOARD_FOLDERS,
}


def opening_bytes(path: Path) -> bytes:
    """The first 4 MB of a regular file, and no bytes for anything else."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_READ_BYTES)


def kind_of(data: bytes) -> str | None:
    """What a file that starts with `data` is, in words, if it is a key or a file of EMMA's own formats."""
    return next((kind for kind, pattern in _LOOSE_FILES.items() if re.search(pattern, data)), None)


def listing(manifest: Path) -> Callable[[str], bool]:
    """A test of whether a manifest lists a name, given relative to its folder with forward slashes.

    A manifest lists itself and `WRITTEN`. A missing one, or a user's file of the same name, lists nothing.
    """
    data, content = opening_bytes(manifest), {}
    is_ours = b'"format_version"' in data and kind_of(data) is not None
    with suppress(ValueError, RecursionError):
        content = json.loads(data)

    def lists(name: str) -> bool:
        try:
            return is_ours and (name in (manifest.name, WRITTEN) or _LISTS[manifest.name](content, name))
        except (KeyError, TypeError, AttributeError):
            return False

    return lists


def author(manifest: Path) -> str | None:
    """Whose work a submission or a re-scoring is. Other artifacts, and damaged ones, name nobody."""
    key = {"submission.json": "submitter", "rescoring.json": "scored_by"}.get(manifest.name)
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        return str(json.loads(opening_bytes(manifest))[key])
    return None


def owner(path: Path, *, apart_from: Path | None = None) -> Path | None:
    """The manifest or ledger in any folder above that lists the resolved `path`, if there is one."""
    for folder in path.parents:
        for manifest in filter(Path.is_file, (folder / name for name in _LISTS)):
            if manifest != apart_from and listing(manifest)(path.relative_to(folder).as_posix()):
                return manifest
    return None
