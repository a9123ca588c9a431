"""Many runs and many rows, made from one of each without fitting or scoring anything."""

import os
from pathlib import Path

from emma.hashing import hash_bytes
from emma.leaderboard.ledger import FILE, Ledger
from emma.schemas.run import RunManifest


def _link(source, output):
    output.parent.mkdir(parents=True, exist_ok=True)
    os.link(source, output)


def many_runs(run, output, count):
    """Checkpoints of the stored `run`, in folders under `output`."""
    manifest, folders = RunManifest.open(run), [Path(output, f"{step:05}") for step in range(count)]
    for step, folder in enumerate(folders):
        for file in Path(run).glob("*.parquet"):
            _link(file, folder / file.name)
        own = manifest.model_copy(update={"training_step": step})
        own.run_id = own.compute_id()
        (folder / "run.json").write_bytes(own.to_bytes())
    return folders


def many_rows(board, output, count):
    """A board of `count` rows like the last of the unsigned `board`, with its files. No two are apart."""
    state = Ledger(board).read()
    entry, scoring = list(state.scorings.values())[-1]
    entries, original = [state.entries[0]], scoring.row.submission_id
    for number in range(count):
        name, average = f"sub-{hash_bytes(b'%d' % number)[-32:]}", 0.5 + number / 1e7
        place = {"submission_id": name, "ood_avg": average, "ood_avg_interval": (0.4, 0.6)}
        body = scoring.model_copy(update={"row": scoring.row.model_copy(update=place), "likeness": None})
        for file in entry.files:
            _link(Path(board, file), Path(output, file.replace(original, name)))
        own = entry.model_copy(
            update={
                "index": len(entries),
                "previous": entries[-1].hash,
                "body": body.model_dump(mode="json"),
                "files": {file.replace(original, name): digest for file, digest in entry.files.items()},
            }
        )
        own.hash = own.compute_hash()
        entries.append(own)
    Path(output, FILE).write_text("".join(f"{own.model_dump_json()}\n" for own in entries), encoding="utf-8")
    return Path(output)
