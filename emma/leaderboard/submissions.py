"""Making a self-contained submission from bundles."""

from collections.abc import Mapping

from emma.errors import InvalidInputError
from emma.files import StrPath, write_atomic
from emma.leaderboard.keys import SigningKey
from emma.leaderboard.validator import Folders, SubmissionValidator, load_bundles, manifest_faults
from emma.schemas.privacy import has_credentials, public_text
from emma.schemas.run import Submission
from emma.scoring.bundles import MAX_FILE_BYTES, Faults, read_bytes


def create_submission(
    bundles: StrPath,
    output: StrPath,
    *,
    name: str,
    submitter: str,
    provenance: str | None = None,
    pretrained_on_generator: bool = False,
    pre_registration_id: str | None = None,
    key: StrPath | SigningKey | None = None,
    data: Folders = (),
    links: Mapping[str, str] | None = None,
) -> Submission:
    """Copy a folder of bundles into a submission in the folder `output`. Equal inputs give equal bytes.

    `name` is the model's on the board, and `provenance` says how it was made, by default as its first run
    does. `pretrained_on_generator` declares that it saw scenes from EMMA's generator. With `data`, a release
    or blind pack, the bundles are validated first. `links` are addresses by label, for a board's site.
    All of it is meant to be published, so the folders of local paths and private options are left out.
    """
    source, faults = load_bundles(bundles), Faults()
    manifest = source.manifest
    if data:
        SubmissionValidator(data).validate(source)
    files = {
        bundle.rows: read_bytes(bundle, source.folder, MAX_FILE_BYTES, faults)
        for bundle in manifest.all_bundles
    }
    manifest_faults(manifest, faults)
    faults.raise_any()
    if not manifest.runs:
        raise InvalidInputError(f"{bundles} names no run. Make bundles with `emma write`.")
    for label, address in (links or {}).items():
        if has_credentials(address):
            raise InvalidInputError(
                f"The link '{label[:200]}' holds a password or a token, and would be published. Remove it."
            )
    runs = [run.repeatable() for run in manifest.runs]
    signer = SigningKey.load(key) if key else None
    submission = Submission.build(
        leaderboard_version=manifest.runs[0].version,
        model_name=name,
        submitter=submitter,
        model_provenance=public_text(provenance, {}) if provenance else runs[0].model_provenance,
        prediction_bundles=manifest.prediction_bundles,
        real_bundles=manifest.real_bundles,
        pre_registration_id=pre_registration_id,
        data_release_hash=manifest.data_release_hash,
        runs=runs,
        pretrained_on_generator=pretrained_on_generator
        or bool(manifest.backbone and manifest.backbone.pretrained_on_generator),
        signer=signer.public if signer else None,
        links=dict(links or {}),
    )
    submission.submission_id = submission.compute_id()
    submission.signature = signer.sign("submission", submission.content_hash) if signer else None
    with Submission.layout.replace(output, [bundles]) as staging:
        for rows, content in files.items():
            write_atomic(staging / rows, content or b"")
        submission.save(staging)
    return submission
