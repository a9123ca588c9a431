"""A board's rules. The same code admits a new entry and audits each old one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from emma.errors import IntegrityError, PolicyError, PreRegistrationError, QuotaError, suggest
from emma.leaderboard.keys import Key, SigningKey, is_signed_by
from emma.primitives import Split
from emma.schemas import board as bodies
from emma.schemas.backbone import differing_parts
from emma.schemas.base import Model
from emma.schemas.board import EntryKind, LedgerEntry, Pin, Policy, PreRegistration
from emma.text import name_key


def operator_as_steward(name: str) -> PolicyError:
    return PolicyError(
        f"The operator '{name}' cannot also be a steward: a steward holds the holdout's labels."
    )


@dataclass
class BoardState:
    """What a ledger's entries so far add up to. Keys are OpenSSH public keys."""

    records: list[tuple[LedgerEntry, Model]] = field(default_factory=list)
    """Each entry with its parsed body, oldest first."""
    policy: Policy = field(default_factory=Policy)
    data_release_hash: str | None = None
    """The release that the board was sealed for; None if it takes any."""
    holdout_hash: str | None = None
    """The blind pack's hash; None until the unsealing."""
    secret: str | None = None
    """The vault's secret; None until the board closes."""
    preregistrations: dict[str, PreRegistration] = field(default_factory=dict)
    """By hash, which is the id that a submission names."""
    scorings: dict[str, tuple[LedgerEntry, bodies.Scoring]] = field(default_factory=dict)
    """By submission id."""
    used_quota: Counter[str] = field(default_factory=Counter)
    """How many holdout submissions of each submitter were scored."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """The members and all who have a row or a pre-registration, by `name_key`."""
    recovery_key: str | None = None
    """The key that follows from the vault's secret, and that can only replace a steward's key."""
    steward_keys: dict[str, str] = field(default_factory=dict)
    """The owner of every key that a steward has or had."""
    member_keys: dict[str, str] = field(default_factory=dict)
    """The owner of every key that is or was on the roster."""
    publishers: dict[str, LedgerEntry] = field(default_factory=dict)
    """The first entry that names each public file, by the file's path within the board."""
    setup: bodies.Setup | None = None
    """The latest, with the pins of all; None unless the board takes pull requests."""
    withdrawals: dict[str, str] = field(default_factory=dict)
    """The reasons, by submission id."""

    @property
    def pins(self) -> list[Pin]:
        return self.setup.pins if self.setup else []

    @property
    def ranked_releases(self) -> dict[str, Pin]:
        """By hash, in the order of their tables. With any, the board takes no other release."""
        return {pin.data_release_hash: pin for pin in self.pins if not pin.is_counterpart}

    @property
    def entries(self) -> list[LedgerEntry]:
        return [entry for entry, _ in self.records]

    @property
    def is_signed(self) -> bool:
        """Whether the board has stewards, so that only they can write anything but a pre-registration."""
        return bool(self.policy.stewards)

    @property
    def withheld(self) -> dict[str, str]:
        """The salted hash of each withheld file, by name. A restoration's replaces the scoring's."""
        return {name: digest for entry in self.entries for name, digest in entry.withheld.items()}

    def signer_of(self, entry: LedgerEntry) -> str | None:
        """The name of whoever signed `entry`, even if their key has since been replaced."""
        if entry.signer and entry.signer == self.recovery_key:
            return "the vault"
        return self.steward_keys.get(entry.signer or "") or self.member_keys.get(entry.signer or "")

    def checks(self) -> dict[tuple[str, str, str], tuple[LedgerEntry, bodies.Check]]:
        """The latest re-scoring or attested replay, by (submission id, kind of entry, checker).

        On a signed board the checker is the owner of the signing key, whatever name the entry states.
        """
        owners = self.steward_keys
        return {
            (body.submission_id, entry.kind, owners.get(entry.signer or "", body.by)): (entry, body)
            for entry, body in self.records
            if isinstance(body, bodies.Check)
        }

    def steward_named(self, key: str | None) -> str | None:
        """The name of the steward whose current key this is, if there is one."""
        return next((name for name, known in self.policy.stewards.items() if known == key), None)

    def member_named(self, key: str | None) -> str | None:
        """The name on the roster whose current key this is, if there is one."""
        return next((name for name, known in self.policy.roster.items() if known == key), None)

    def signer(self, key: Key | None) -> SigningKey | None:
        """The key for the next entry. An unsigned board takes none, so its file is not read."""
        return SigningKey.load(key) if key and self.is_signed else None

    def entry_with(self, kind: EntryKind, body: Model) -> LedgerEntry | None:
        """The first entry that says just this, if there is one."""
        return next((entry for entry, own in self.records if entry.kind == kind and own == body), None)

    def require_steward(self, key: str | None) -> None:
        if self.is_signed and not self.steward_named(key):
            raise PolicyError(
                f"Only a steward's key ({', '.join(self.policy.stewards)}) may write this to the board; "
                "pass it with --key."
            )

    def require_open(self) -> None:
        if self.secret:
            raise PolicyError(
                "The board is closed: its holdout is public, so nothing more is scored or registered."
            )

    def require_unsealed(self) -> None:
        if self.data_release_hash:
            raise PolicyError(
                "This board was sealed, and its submissions are sent privately, so it takes no pull "
                "requests. `emma board update` builds its site as it is."
            )

    def require_release(self, content_hash: str) -> None:
        if self.data_release_hash not in (None, content_hash):
            raise IntegrityError(
                f"This is for another release ({content_hash}) than the board's ({self.data_release_hash})."
            )
        if (ranked := self.ranked_releases) and content_hash not in ranked:
            known = ", ".join(f"{pin.name} ({digest})" for digest, pin in ranked.items())
            raise IntegrityError(
                f"This is for another release ({content_hash[:80] or 'none is named'}) than the board's: "
                f"{known}. Evaluate again on one of those."
            )

    def require_member(self, key: str | None, name: str) -> None:
        if not self.policy.roster:
            return
        owner = self.member_named(key)
        if owner is None:
            raise PolicyError(
                f"The board has a roster, and {'this key is not on it' if key else 'this is unsigned'}. "
                "Sign with your own --key."
            )
        if owner != name:
            raise PolicyError(f"This key belongs to '{owner}' on the roster, not to '{name}'.")

    def require_distinct(self, names: Iterable[str]) -> None:
        """Refuse a new name that looks like another. Stored entries are not held to this."""
        new: dict[str, list[str]] = {}
        for name in names:
            known = self.names.get(name_key(name)) or new.setdefault(name_key(name), [name])
            if name not in known:
                raise PolicyError(
                    f"The name {name!a} looks like {known[0]!a} on this board. Use that spelling if they are "
                    "one, or else a name that is easier to tell apart."
                )

    def _add_name(self, name: str) -> None:
        known = self.names.setdefault(name_key(name), [])
        if name not in known:
            known.append(name)

    def admit(self, entry: LedgerEntry, body: Model) -> None:
        """Take an entry into the state, or raise if the rules refuse it."""
        if isinstance(body, bodies.Opening) != (not self.records):
            raise IntegrityError("A ledger has one opening entry, which comes first.")
        if not isinstance(body, bodies.Opening | PreRegistration | bodies.KeyChange):
            self.require_steward(entry.signer)
        is_about_a_row = isinstance(body, bodies.Check | bodies.Restoration | bodies.Remark)
        if is_about_a_row and (name := entry.body["submission_id"]) not in self.scorings:
            raise PolicyError(f"{name} has not been scored on this board.")
        match body:
            case bodies.Opening():
                self.data_release_hash, self.recovery_key = body.data_release_hash, body.recovery_key
                self._adopt(body.policy)
                self.require_steward(entry.signer)
            case PreRegistration():
                self._admit_preregistration(entry, body)
            case bodies.KeyChange():
                self._admit_key_change(entry, body)
            case bodies.Unsealing():
                if self.holdout_hash or not self.data_release_hash:
                    raise PolicyError("A sealed board is unsealed once.")
                self.holdout_hash = body.holdout_hash
            case bodies.Scoring():
                self.check_scoring(body)
                self.scorings[body.row.submission_id] = (entry, body)
                self._add_name(body.row.submitter)
                self.used_quota[body.row.submitter] += body.row.split is Split.HOLDOUT
            case bodies.Remark() if entry.kind == "withdraw":
                if reason := self.withdrawals.get(body.submission_id):
                    raise PolicyError(f"{body.submission_id} is already withdrawn: {reason}")
                self.withdrawals[body.submission_id] = body.reason
            case bodies.Admission():
                self._admit_members(body)
            case bodies.Setup():
                self.require_unsealed()
                self.setup = body.model_copy(update={"pins": [*self.pins, *body.pins]})
            case bodies.Closing():
                self.require_open()
                self.secret = body.secret
        self.records.append((entry, body))
        for name in entry.files:
            self.publishers.setdefault(name, entry)

    def _adopt(self, policy: Policy) -> None:
        self.policy = policy
        self.steward_keys |= {key: name for name, key in reversed(policy.stewards.items())}
        self.member_keys |= {key: name for name, key in policy.roster.items()}
        for name in policy.roster:
            self._add_name(name)

    def _admit_members(self, admission: bodies.Admission) -> None:
        self.require_open()
        if not (self.policy.roster and self.is_signed):
            raise PolicyError("The board has no roster, so anyone may submit to it already.")
        names = Counter(name.casefold() for name in (*self.policy.roster, *admission.roster))
        for name in admission.roster:
            if names[name.casefold()] > 1:
                raise PolicyError(f"'{name}' is on the roster already. `emma steward rekey` replaces a key.")
        for name in admission.operators:
            if name not in admission.roster:
                raise PolicyError(f"The operator '{name}' is not among the new members.")
        self._add_keys({}, admission.roster, admission.operators)

    def _admit_key_change(self, entry: LedgerEntry, change: bodies.KeyChange) -> None:
        if entry.signer is None or entry.signer != self.recovery_key:
            self.require_steward(entry.signer)
        elif change.roster or self.secret:
            raise PolicyError("The vault can replace only a steward's key, and only until the board closes.")
        for role, names, known, way in (
            ("steward", change.stewards, self.policy.stewards, "none can be added"),
            ("member", change.roster, self.policy.roster, "`emma steward admit` adds one"),
        ):
            for name in names:
                if name not in known:
                    raise PolicyError(f"The board has no {role} '{name}', and {way}. {suggest(name, known)}")
        self._add_keys(change.stewards, change.roster, [])

    def _add_keys(self, stewards: dict[str, str], roster: dict[str, str], operators: list[str]) -> None:
        """Take new keys, by name, and new `operators` into the policy."""
        for role, new, used in (
            ("steward", stewards, self.steward_keys),
            ("member", roster, self.member_keys),
        ):
            for name, key in new.items():
                if key in used or list(new.values()).count(key) > 1:
                    raise PolicyError(
                        f"The key for '{name}' is or was a {role}'s on this board. Make a new one."
                    )
        policy = self.policy.model_copy(deep=True)
        policy.stewards |= stewards
        policy.roster |= roster
        policy.operators += operators
        members = self.member_keys | {key: name for name, key in roster.items()}
        for key in (*stewards.values(), *(self.steward_keys.keys() & roster.values())):
            if members.get(key) in policy.operators:
                raise operator_as_steward(members[key])
        self._adopt(policy)

    def _admit_preregistration(self, entry: LedgerEntry, body: PreRegistration) -> None:
        self.require_open()
        self.require_member(entry.signer, body.submitter)
        if body.hash != body.compute_hash():
            raise IntegrityError("The pre-registration does not match its hash.")
        if self.holdout_hash:
            raise PreRegistrationError("The holdout is already unsealed, so it is too late to pre-register.")
        self.preregistrations[body.hash] = body
        self._add_name(body.submitter)

    def check_scoring(self, scoring: bodies.Scoring) -> None:
        """Raise unless the rules allow this scoring. No score is read, so it can precede the scoring."""
        row = scoring.row
        self.require_open()
        self.require_release(row.data_release_hash)
        if row.submission_id in self.scorings:
            raise PolicyError(f"{row.submission_id} is already scored.")
        key = scoring.submitter_key
        if key and not is_signed_by(key, scoring.submitter_signature, "submission", scoring.submission_hash):
            raise IntegrityError(f"The signature of {row.submission_id} does not match it.")
        self.require_member(key, row.submitter)
        if row.split is not Split.HOLDOUT:
            return
        if row.regime != "frozen":
            raise PolicyError(f"A holdout scores frozen backbones only, and this row is {row.regime}.")
        if not self.holdout_hash:
            raise PolicyError(
                "Holdout submissions go to the board that the holdout was sealed and unsealed on."
            )
        if row.backbone_fingerprint is None:
            raise PolicyError(
                "A holdout submission must name the run that made it. "
                "Make it with `emma write` and `emma submit`."
            )
        if row.submitter in self.policy.operators or scoring.pre_registration_id:
            self._check_preregistration(scoring)
        if self.policy.quota is not None and self.used_quota[row.submitter] >= self.policy.quota:
            raise QuotaError(
                f"'{row.submitter}' has used the quota of {self.policy.quota} scored holdout submissions."
            )

    def _check_preregistration(self, scoring: bodies.Scoring) -> None:
        row, declared = scoring.row, self.preregistrations.get(scoring.pre_registration_id or "")
        if declared is None or declared.submitter != row.submitter:
            raise PreRegistrationError(
                f"'{row.submitter}' needs a pre-registration of their own from before the unsealing; "
                "name it with --prereg."
            )
        stated = scoring.other_fingerprints.get(declared.fingerprint_scheme, row.backbone_fingerprint)
        if declared.backbone_fingerprint not in (row.backbone_fingerprint, stated):
            parts = differing_parts(declared.fingerprint_parts, scoring.fingerprint_parts)
            raise PreRegistrationError(f"The pre-registration names another backbone fingerprint: {parts}.")
        if declared.seed != scoring.seed:
            raise PreRegistrationError(
                f"The pre-registration names head seed {declared.seed}, not {scoring.seed}."
            )
