"""After a board closes: everything again, from the board's folder alone."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from emma.datasets.generation import generate
from emma.datasets.holdout import blind_manifest, write_holdout
from emma.datasets.release import Release
from emma.datasets.secret_sites import check_sites, published_sites
from emma.datasets.sites import stored_in
from emma.datasets.verification import verify
from emma.errors import IntegrityError, PolicyError
from emma.files import StrPath, write_atomic
from emma.leaderboard.keys import public_key
from emma.leaderboard.ledger import Ledger
from emma.leaderboard.rescoring import examine
from emma.leaderboard.steward import RELEASE_FILE
from emma.leaderboard.submissions import Folders
from emma.parallel import Pool, Progress, silent
from emma.primitives import Split
from emma.schemas.board import AuditManifest
from emma.schemas.release import DataReleaseManifest, VaultManifest


def audit(
    board: StrPath,
    output: StrPath,
    *,
    by: str = "anyone",
    data: StrPath | None = None,
    real: Folders = (),
    trusted: Sequence[str] = (),
    retrace: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> AuditManifest:
    """Regenerate the holdout of a closed board from its published secret, and re-score every row.

    The public release is regenerated too, unless `data` gives it. `real` are the imported counterparts that
    rows were also scored on, and `trusted`, if given, the only stewards' public keys to accept. `by` names
    the checker in each row's log. With `retrace`, which takes Sionna RT, each secret site is traced again,
    and gets a verdict under the name of its file: `agree`, `disagree` or `unrepeatable`.

    If rows or sites fail, all logs are written to `output` before the first failure is raised.
    """
    ledger = Ledger(board)
    state = ledger.verify(trusted=[public_key(text, "A trusted key") for text in trusted])
    if state.secret is None:
        raise PolicyError(
            f"{board} is not closed, so its holdout is still secret. `emma rescore` checks one row."
        )
    content = ledger.file(state.entries[0], RELEASE_FILE)
    manifest = DataReleaseManifest.parse(content, ledger.folder / RELEASE_FILE)
    recipes = [stored_in(entry.recipe, ledger.folder) for entry in manifest.datasets if entry.recipe]
    sites = published_sites(recipes, state.secret, ledger.folder)
    with AuditManifest.layout.replace(output) as staging, TemporaryDirectory(dir=staging) as scratch:
        traced = check_sites(recipes, state.secret, sites, retrace, progress)
        if data:
            public = Release.open(data)
            verify(public, jobs=jobs, progress=progress)
        else:
            public = generate(recipes, Path(scratch) / "public", jobs=jobs, progress=progress)
        state.require_release(public.content_hash)
        folder, counts = Path(scratch) / "vault", [recipe.splits[Split.HOLDOUT].count for recipe in recipes]
        folder.mkdir()
        with Pool(jobs) as pool:
            parts = write_holdout(folder, recipes, counts, state.secret, pool, progress, sites)
        stored = VaultManifest(release=public.manifest, holdout=parts, secret=state.secret, sites=sites)
        stored.save(folder)
        try:
            vault = Release.open(folder)
        except IntegrityError:
            raise IntegrityError(
                "The published secret does not give the holdout that the release committed to."
            ) from None
        if state.holdout_hash not in (None, blind_manifest(stored).holdout_hash):
            raise IntegrityError("The blind pack that was handed out was not this holdout.")
        results = {}
        for name in state.scorings:
            results[name] = examine(ledger.folder / "submissions" / name, [public, vault], board, by, real)
            for file, content in results[name].files.items():
                write_atomic(staging / name / file, content)
        verdicts: dict[str, str] = {name: result.record.verdict for name, result in results.items()}
        summary = AuditManifest(
            head=state.entries[-1].hash, data_release_hash=public.content_hash, verdicts=verdicts | traced
        )
        summary.save(staging)
    for name, result in results.items():
        if result.error:
            raise type(result.error)(f"{name}: {result.error}")
    if differing := [name for name, verdict in traced.items() if verdict == "disagree"]:
        raise IntegrityError(
            f"Tracing from the published secret does not give {', '.join(differing)}. Either the steward "
            "used other sites, or this platform traces differently: try one like the steward's."
        )
    return summary
