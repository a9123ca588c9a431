"""A holdout's life: seal, pre-register, unseal, attest, close, and then audit."""

import logging
import secrets
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

from emma.datasets.generation import generate
from emma.datasets.holdout import (
    check_sites,
    published_sites,
    require_stand_ins,
    trace_secret_sites,
    write_blind_pack,
    write_holdout,
)
from emma.datasets.recipes import (
    RecipeSource,
    dump_recipe,
    expand_suites,
    load_recipes,
    recipe_files,
    require_versions_named,
)
from emma.datasets.release import Release
from emma.datasets.sites import own_pins, pack_files, stored_in
from emma.datasets.verification import verify
from emma.errors import (
    HoldoutAccessError,
    IntegrityError,
    InvalidInputError,
    OutputError,
    PolicyError,
    UsageError,
)
from emma.files import StrPath, write_atomic
from emma.hashing import short
from emma.leaderboard.keys import Key, SigningKey, public_key, public_keys
from emma.leaderboard.ledger import Ledger, is_intact, now, recover
from emma.leaderboard.rescoring import examine
from emma.leaderboard.rules import BoardState, operator_as_steward
from emma.leaderboard.store import RELEASE_FILE
from emma.leaderboard.submissions import Folders
from emma.outputs import require_apart
from emma.parallel import Pool, Progress, silent
from emma.primitives import Split
from emma.schemas import board as bodies
from emma.schemas.backbone import BackboneIdentity
from emma.schemas.board import AuditManifest, LedgerEntry, Policy, PreRegistration
from emma.schemas.recipe import DatasetRecipe, SealedRange
from emma.schemas.release import DataReleaseManifest, VaultManifest, commitment
from emma.schemas.run import ReplayLog

log = logging.getLogger(__name__)


def _without_holdout(recipe: DatasetRecipe) -> DatasetRecipe:
    return recipe.model_copy(update={"splits": recipe.public_splits})


def _recipes(release: Release) -> list[DatasetRecipe]:
    return [entry.recipe for entry in release.manifest.datasets if entry.recipe]


def _complete_policy(policy: Policy, signer: SigningKey) -> Policy:
    stewards, roster = public_keys(policy.stewards), public_keys(policy.roster)
    if signer.public not in stewards.values():
        if signer.name in stewards:
            raise UsageError(f"Two stewards are named '{signer.name}'. Name the other one with NAME=KEY.pub.")
        stewards[signer.name] = signer.public
    BoardState().require_distinct(roster)
    if len(set(roster.values())) < len(roster):
        raise UsageError("One key is on the roster under two names.")
    for name in policy.operators:
        if name not in roster:
            raise UsageError(f"The operator '{name}' is not on the roster.")
        if roster[name] in stewards.values():
            raise operator_as_steward(name)
    return policy.model_copy(update={"stewards": stewards, "roster": roster})


def seal(
    recipes: RecipeSource | Iterable[RecipeSource],
    *,
    key: Key,
    public: StrPath,
    sealed: StrPath,
    board: StrPath,
    policy: Policy | None = None,
    count: int | None = None,
    open_sites: Sequence[str] = (),
    jobs: int | None = None,
    progress: Progress = silent,
) -> tuple[Release, LedgerEntry]:
    """Draw a secret, generate the holdout and the public release, and open a board that commits to both.

    `public`, `sealed` and `board` are separate folders for the release, the vault and the board. Each dataset
    gets `count` holdout scenes, by default the size of its DEV split. The owner of `key` joins the policy's
    stewards. Recipes with sites get secret ones, which takes Sionna RT. `open_sites` names those that can
    have none. A second call keeps the vault, and finishes whatever the first left undone.
    """
    signer, ledger = SigningKey.load(key), Ledger(board)
    policy = _complete_policy(policy or Policy(), signer)
    sources = expand_suites(recipes)
    require_versions_named(sources)
    plain = [_without_holdout(recipe) for recipe in load_recipes(sources)]
    require_apart(public, recipe_files(sources))
    for one, other in permutations([Path(folder).resolve() for folder in (public, sealed, board)], 2):
        if one.is_relative_to(other):
            raise UsageError(
                f"{one} lies within {other}. The public data, the vault and the board need separate folders."
            )
    for recipe in plain:
        if recipe.public_splits.keys() != {Split.TRAIN, Split.DEV}:
            raise InvalidInputError(
                f"{recipe.dataset_id} needs train and dev splits before it can have a holdout."
            )
    ledger.require_usable()
    counts = [count or recipe.splits[Split.DEV].count for recipe in plain]
    if (Path(sealed) / VaultManifest.layout.manifest).exists():
        # An earlier call got this far. Its secret is kept, and only the board may be left to open.
        committed = _recipes(open_vault(sealed))
        if [_without_holdout(recipe).content_hash for recipe in committed] != [r.content_hash for r in plain]:
            raise OutputError(f"{sealed} is the vault of other recipes, and a vault is never replaced.")
        if (held := [recipe.splits[Split.HOLDOUT].count for recipe in committed]) != counts:
            raise OutputError(
                f"{sealed} holds {max(held):,} scenes per dataset, not {max(counts):,}, and a vault is never "
                "replaced. Give the same --count, or a new vault and board."
            )
        if not (Path(public) / DataReleaseManifest.layout.manifest).exists():
            generate([stored_in(r, Path(sealed)) for r in committed], public, jobs=jobs, progress=progress)
    elif ledger.path.exists():
        raise OutputError(f"{board} is already a board. Each holdout needs a new one.")
    else:
        DataReleaseManifest.layout.check(Path(public))
        require_stand_ins(plain, open_sites)
        secret = secrets.token_hex(32)
        with VaultManifest.layout.replace(sealed) as staging:
            sites = trace_secret_sites(plain, secret, staging, progress)
            with Pool(jobs) as pool:
                parts = write_holdout(staging, plain, counts, secret, pool, progress, sites)
            committed = []
            for recipe in plain:
                part = parts[recipe.dataset_id]
                holdout = SealedRange(count=part.count, commitment=commitment(secret, part, sites))
                committed.append(
                    recipe.model_copy(update={"splits": recipe.splits | {Split.HOLDOUT: holdout}})
                )
            manifest = generate(committed, public, jobs=jobs, progress=progress).manifest
            VaultManifest(release=manifest, holdout=parts, secret=secret, sites=sites).save(staging)
    release = Release.open(public)
    vault = open_vault(sealed)
    recovery_key = SigningKey.for_recovery(vault.secret or "").public
    opening = bodies.Opening(policy=policy, data_release_hash=vault.content_hash, recovery_key=recovery_key)
    if release.content_hash != opening.data_release_hash:
        raise IntegrityError(f"{public} is not the release that {sealed} was sealed for.")
    files = {
        f"release/{recipe.dataset_id}.yaml": dump_recipe(recipe).encode() for recipe in _recipes(release)
    }
    files |= pack_files(own_pins(plain))
    with ledger.writing(create=True) as state:
        if not state.records:
            ledger.append(state, "open", opening, signer, files | {RELEASE_FILE: release.manifest.to_bytes()})
        if state.records[0][1].plain("recovery_key") != opening.plain("recovery_key"):
            raise OutputError(f"{board} was opened with another release or policy.")
        return release, state.entries[0]


def open_vault(path: StrPath | Release) -> Release:
    """Open the folder with the holdout's labels and secret, and refuse any other release."""
    vault = Release.open(path)
    if vault.secret is None:
        raise HoldoutAccessError(f"{vault.folder} is not a vault.")
    return vault


def _require_own_board(state: BoardState, vault: Release, signer: SigningKey) -> None:
    if state.data_release_hash != vault.content_hash:
        raise IntegrityError(f"{vault.folder} is not the vault that this board was sealed with.")
    state.require_steward(signer.public)


def preregister(
    board: StrPath,
    *,
    identity: BackboneIdentity,
    seed: int,
    model_arch: str | None,
    training_config: str,
    submitter: str | None = None,
    key: Key | None = None,
) -> tuple[PreRegistration, LedgerEntry]:
    """Declare a backbone's fingerprint and the seed of its heads, before the unsealing.

    On a board with a roster, `key` signs and gives the name; otherwise `submitter` gives it. Returns the
    declaration, whose `hash` is its id, and the receipt. A repeat returns the earlier ones.
    """
    signer, ledger = SigningKey.load(key) if key else None, Ledger(board)
    with ledger.writing() as state:
        name = submitter or state.member_named(signer.public if signer else None)
        state.require_member(signer.public if signer else None, name or "")
        if not name:
            raise UsageError("The board has no roster, so say who you are with --submitter.")
        state.require_distinct([name])
        declared = PreRegistration.build(
            model_arch=model_arch or identity.name,
            training_config=training_config,
            declared_before_holdout_unseal=True,
            timestamp=now(),
            hash="",
            submitter=name,
            backbone_fingerprint=identity.fingerprint,
            seed=seed,
            fingerprint_scheme=identity.scheme,
            fingerprint_parts=identity.parts,
        )
        content = declared.plain("timestamp", "hash")
        for entry, body in state.records:
            if isinstance(body, PreRegistration) and body.plain("timestamp", "hash") == content:
                return body, entry
        declared.hash = declared.compute_hash()
        return declared, ledger.append(state, "prereg", declared, signer)


def unseal(*, sealed: StrPath, board: StrPath, key: Key, output: StrPath) -> LedgerEntry:
    """End pre-registration, and only then write the holdout without its labels to the folder `output`.

    A second call writes this blind pack again, and returns the same entry.
    """
    vault, signer, ledger = open_vault(sealed), SigningKey.load(key), Ledger(board)
    assert isinstance(vault.stored, VaultManifest)
    pack = vault.stored.blinded()
    pack.layout.check(Path(output))
    with ledger.writing() as state:
        _require_own_board(state, vault, signer)
        if not state.holdout_hash:
            ledger.append(state, "unseal", bodies.Unsealing(holdout_hash=pack.holdout_hash), signer)
    write_blind_pack(vault, output, [item.fingerprint_scheme for item in state.preregistrations.values()])
    return next(entry for entry in state.entries if entry.kind == "unseal")


def attest(replay: StrPath, *, board: StrPath, key: Key) -> tuple[ReplayLog, LedgerEntry]:
    """Sign the result in the folder `replay` onto the board, whether it agreed or not.

    A backbone that lacks its pre-registered fingerprint is recorded as not agreeing.
    """
    record, signer, ledger = ReplayLog.load(replay), SigningKey.load(key), Ledger(board)
    with ledger.writing() as state:
        state.require_steward(signer.public)
        if record.subject_id not in state.scorings:
            raise InvalidInputError(
                f"{replay} replays {record.subject_id}, which is not a submission on this board."
            )
        scoring = state.scorings[record.subject_id][1]
        is_other_backbone = record.agrees and record.backbone_fingerprint != scoring.row.backbone_fingerprint
        if is_other_backbone or record.data_release_hash != scoring.row.data_release_hash:
            raise IntegrityError(
                f"{replay} names another backbone or release than the row of {record.subject_id}."
            )
        declared = state.preregistrations.get(scoring.pre_registration_id or "")
        if record.agrees and declared and record.fingerprint_unchecked:
            raise InvalidInputError(
                f"{replay} cannot show that the backbone has its pre-registered fingerprint. "
                "Replay it with the version of EMMA that made the run, and attest that."
            )
        found = (record.backbone_fingerprint, *record.other_fingerprints.values())
        if record.agrees and declared and declared.backbone_fingerprint not in found:
            problem = f"The backbone does not have its pre-registered {declared.fingerprint_scheme}."
            record = record.model_copy(update={"agrees": False, "problem": problem})
        name = state.steward_named(signer.public) or signer.name
        earlier = state.checks().get((record.subject_id, "attest", name))
        memorized = [task for task in scoring.row.task_scores if task in record.memorized]
        check = bodies.Check(
            submission_id=record.subject_id, by=name, agrees=record.agrees, memorized=memorized
        )
        if earlier and (earlier[1].agrees, earlier[1].memorized) == (record.agrees, memorized):
            return record, earlier[0]
        files = {f"replays/{record.subject_id}/{short(state.entries[-1].hash)}.json": record.to_bytes()}
        return record, ledger.append(state, "attest", check, signer, files)


def rekey(
    board: StrPath,
    *,
    stewards: Mapping[str, str] | None = None,
    roster: Mapping[str, str] | None = None,
    key: Key | None = None,
    sealed: StrPath | None = None,
) -> LedgerEntry:
    """Give stewards and members of the roster new OpenSSH public keys, by name.

    A steward's `key` signs the change. Where none is left, the vault `sealed` can, for a steward's key alone.
    Quotas, rows and pre-registrations stay with the name.
    """
    change = bodies.KeyChange(stewards=public_keys(stewards or {}), roster=public_keys(roster or {}))
    ledger = Ledger(board)
    if not (change.stewards or change.roster) or not (key or sealed):
        raise UsageError("Name a new key with --member or --steward, and sign with --key or --sealed.")
    secret = open_vault(sealed).secret if sealed else None
    signer = SigningKey.for_recovery(secret) if secret else SigningKey.load(key or "")
    with ledger.writing() as state:
        if sealed and signer.public != state.recovery_key:
            raise PolicyError(f"{board} accepts no key change from {sealed}. Sign with a steward's --key.")
        earlier, policy = state.entry_with("rekey", change), state.policy
        is_current = change.stewards.items() <= policy.stewards.items()
        is_current &= change.roster.items() <= policy.roster.items()
        return earlier if earlier and is_current else ledger.append(state, "rekey", change, signer)


def admit(
    board: StrPath, *, roster: Mapping[str, str], key: Key, operators: Sequence[str] = ()
) -> LedgerEntry:
    """Add names to the roster, each with its OpenSSH public key. A repeat returns the earlier entry."""
    admission = bodies.Admission.build(roster=public_keys(roster), operators=sorted(set(operators)))
    signer, ledger = SigningKey.load(key), Ledger(board)
    if not roster:
        raise UsageError("Name each new member with --member NAME=KEY.pub.")
    with ledger.writing() as state:
        state.require_steward(signer.public)
        state.require_distinct(roster)
        earlier = state.entry_with("admit", admission)
        is_current = admission.roster.items() <= state.policy.roster.items()
        return earlier if earlier and is_current else ledger.append(state, "admit", admission, signer)


def close(*, sealed: Sequence[StrPath], board: StrPath, key: Key) -> LedgerEntry:
    """End scoring, and publish the secret, its sites, and then every withheld file. Returns the last entry.

    `sealed` lists each steward's copy of the vault, since a file is withheld only in the copy that was used.
    """
    vaults, signer, ledger = [open_vault(path) for path in sealed], SigningKey.load(key), Ledger(board)
    with ledger.writing() as state:
        for vault in vaults:
            _require_own_board(state, vault, signer)
        packs = {} if state.secret else pack_files(vaults[0].secret_sites.values())
        files, hashes = {}, state.withheld
        for entry in state.entries:
            for name in entry.withheld.keys() - state.publishers.keys():
                holder = next((vault for vault in vaults if is_intact(vault, name, hashes[name])), None)
                if holder:
                    files[name] = recover(holder, name, hashes[name]) or b""
                elif entry.kind != "rescore":
                    for vault in vaults:
                        recover(vault, name, hashes[name])  # Raises if the file is there, but altered.
                    raise InvalidInputError(
                        f"No vault that was given holds {name}. Add the scoring steward's with --sealed, "
                        "or run `emma score` on that submission again, which restores it."
                    )
                else:
                    log.warning(
                        "%s is in another steward's vault; closing again with that one publishes it.", name
                    )
        # Scoring ends in an entry of its own, so that a kill never leaves bundles public on an open board.
        if not state.secret:
            ledger.append(state, "close", bodies.Closing(secret=vaults[0].secret or ""), signer, packs)
        if files:
            ledger.append(state, "publish", bodies.Publication(), signer, dict(sorted(files.items())))
        return state.entries[-1]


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
        if state.holdout_hash not in (None, stored.blinded().holdout_hash):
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
