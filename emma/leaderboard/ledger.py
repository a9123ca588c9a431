"""A board's hash-chained ledger, and the files that it names: public, or withheld in the vault.

An entry's files are written first, and the ledger is then replaced by rename. A kill or a full disk
therefore leaves the old ledger, and at worst some files that nothing names.
"""

import hmac
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from emma.artifacts import BOARD_FOLDERS, LEDGER, opening_bytes, owner
from emma.datasets.release import Release
from emma.errors import (
    EmmaError,
    FormatVersionError,
    IntegrityError,
    InvalidInputError,
    LedgerError,
    OutputError,
)
from emma.files import TEMPORARY_NAME, StrPath, inside, read_limited, write_atomic
from emma.hashing import PREFIX, hash_bytes
from emma.leaderboard.keys import SigningKey, is_signed_by
from emma.leaderboard.rules import BoardState
from emma.schemas.base import Model
from emma.schemas.board import BODIES, FIRST_FORMATS, EntryKind, KeyChange, LedgerEntry
from emma.scoring.bundles import MAX_FILE_BYTES

FILE = LEDGER
_WITHHELD = "withheld"
_GIT_PATHS = [f"/{LEDGER}", *(f"/{name}/**" for name in BOARD_FOLDERS)]
_GIT_HEADING = (
    "# The board's hashes hold only if git keeps each of its files, byte for byte. Keep these lines last."
)
# They name the board's own paths, since the repository's other rules may keep keys and vaults out of git.
_GIT_RULES = {
    ".gitattributes": [f"{path} -text -ident -working-tree-encoding" for path in _GIT_PATHS],
    ".gitignore": [
        *(f"!/{name}" for name in (".gitattributes", ".gitignore", *BOARD_FOLDERS)),
        *(f"!{path}" for path in _GIT_PATHS),
        ".lock",
        ".*.tmp",
    ],
}
_POSITION = re.compile(rb'"index": ?(\d+), ?"previous": ?("[^"]*"|null)')


def now() -> str:
    """The time in UTC, as ISO 8601 to the second."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def salted_hash(secret: str, name: str, data: bytes) -> str:
    """A hash of a withheld file's `name` and `data`, keyed with the vault's `secret`.

    It commits the steward to the file, yet nobody can test guesses against it before the secret is public.
    """
    message = f"{name} {hash_bytes(data)}".encode()
    return "hmac-sha256:" + hmac.digest(secret.encode(), message, "sha256").hex()


def withhold(vault: Release, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store files, by their path within the board, for the vault's owner only. Returns salted hashes."""
    assert vault.secret is not None
    for name, data in files.items():
        path = vault.folder / _WITHHELD / name
        try:
            for parent in reversed((Path(_WITHHELD) / name).parents[:-1]):
                (vault.folder / parent).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}.") from error
        write_atomic(path, data, private=True)
    return {name: salted_hash(vault.secret, name, data) for name, data in files.items()}


def recover(vault: Release, name: str, expected: str) -> bytes | None:
    """A withheld file, checked by its salted hash; None if this copy of the vault never received it."""
    assert vault.secret is not None
    path = inside(vault.folder / _WITHHELD, name)
    if not path.exists():
        return None
    data = read_limited(path, MAX_FILE_BYTES)
    if salted_hash(vault.secret, name, data) != expected:
        raise IntegrityError(f"{path} was altered: it is not what the ledger recorded.")
    return data


def is_intact(vault: Release, name: str, expected: str) -> bool:
    try:
        return recover(vault, name, expected) is not None
    except IntegrityError:
        return False


def _write_git_rules(board: Path) -> None:
    """End the board's git files with its rules, after any of the user's."""
    for name, rules in _GIT_RULES.items():
        ours, present = "\n".join([_GIT_HEADING, *rules, ""]).encode(), opening_bytes(board / name)
        if not present.replace(b"\r\n", b"\n").endswith(ours):
            theirs = present.replace(ours, b"")
            gap = b"\n" if theirs and not theirs.endswith(b"\n") else b""
            write_atomic(board / name, theirs + gap + ours)


def _require_one_history(lines: Sequence[bytes], path: Path) -> None:
    """Refuse a ledger that is a merge of two copies that both grew."""
    seen: dict[tuple[bytes, ...], bytes] = {}
    for number, line in enumerate(lines, 1):
        position = _POSITION.search(line)
        if line.startswith(b"<<<<<<<") or (position and seen.setdefault(position.groups(), line) != line):
            raise LedgerError(
                f"{path}:{number}: Two copies of this board both grew and were then merged, as by `git "
                "pull`. A ledger has one history. Take the board as it was published, for example from a "
                "fresh clone, and run the commands that made the other copy's entries again on it."
            )


class Ledger:
    """The record of all that happened on the board in the folder `board`, which need not exist yet."""

    def __init__(self, board: StrPath) -> None:
        self.folder = Path(board)
        self.path = self.folder / FILE

    def read(self) -> BoardState:
        """The board's state, once the hash chain, the signatures and the rules are checked."""
        if not self.path.exists():
            raise InvalidInputError(
                f"{self.folder} is not a board: it has no {FILE}. Scoring a submission starts one."
            )
        state, previous = BoardState(), None
        lines = read_limited(self.path, MAX_FILE_BYTES).splitlines()
        _require_one_history(lines, self.path)
        for index, line in enumerate(lines):
            where = f"{self.path}:{index + 1}"
            try:
                entry = LedgerEntry.parse(line, "The entry")
                if entry.index != index or entry.previous != previous:
                    raise LedgerError("An entry before this one was removed, moved or replaced.")
                if entry.hash != entry.compute_hash():
                    raise LedgerError("The entry was altered: its content does not give its hash.")
                is_signed = entry.signer or entry.signature
                if is_signed and not is_signed_by(entry.signer, entry.signature, "ledger", entry.hash):
                    raise LedgerError("The signature does not match the entry.")
                state.admit(entry, BODIES[entry.kind].model_validate(entry.body))
            except FormatVersionError as error:
                raise FormatVersionError(f"{where}: {error}") from None
            except (ValidationError, ValueError):
                raise LedgerError(f"{where}: The entry is malformed.") from None
            except EmmaError as error:
                raise LedgerError(f"{where}: {error}") from None
            previous = entry.hash
        if not state.records:
            raise LedgerError(f"{self.path} is empty.")
        return state

    def file(self, entry: LedgerEntry, name: str) -> bytes:
        """The bytes of a file that the entry names by its path within the board, checked by their hash."""
        try:
            data = read_limited(inside(self.folder, name), MAX_FILE_BYTES)
        except InvalidInputError as error:
            raise LedgerError(f"Entry {entry.index} names a file that is not there. {error}") from None
        if hash_bytes(data) != entry.files.get(name):
            raise LedgerError(
                f"{self.folder / name} was altered: it is not what entry {entry.index} recorded."
            )
        return data

    def verify(self, expect_head: str | LedgerEntry | None = None, trusted: Sequence[str] = ()) -> BoardState:
        """Like `read`, and also checks every file that an entry names.

        The ledger must hold `expect_head`, a receipt or its hash, which shows that it was not cut short. If
        `trusted` lists public keys, every steward who signed must have used one of them.
        """
        state = self.read()
        withheld, secret = state.withheld, state.secret or ""
        for entry, body in state.records:
            for name in entry.files:
                data = self.file(entry, name)
                if entry.kind == "publish" and salted_hash(secret, name, data) != withheld.get(name):
                    raise LedgerError(f"{self.folder / name} is not the file that was withheld.")
            # The vault's key is public once the board closes, so what counts is whom it appointed.
            keys = {entry.signer}
            if isinstance(body, KeyChange) and entry.signer == state.recovery_key:
                keys = set(body.stewards.values())
            if trusted and entry.kind != "prereg" and not keys <= set(trusted):
                who = state.signer_of(entry) or "nobody"
                raise LedgerError(
                    f"Entry {entry.index} is signed by {who}, whose key is not among the trusted ones."
                )
        if isinstance(expect_head, LedgerEntry):
            receipt, expect_head = expect_head, expect_head.hash
            if any(entry.hash == receipt.hash and entry != receipt for entry in state.entries):
                raise LedgerError(f"The receipt was altered: it is not entry {receipt.hash} of {self.path}.")
        hashes = {entry.hash for entry in state.entries}
        if expect_head is not None and PREFIX + expect_head.removeprefix(PREFIX) not in hashes:
            raise LedgerError(
                f"{self.path} does not hold the entry {expect_head}: it was cut short or rewritten."
            )
        return state

    @contextmanager
    def writing(self, *, create: bool = False) -> Iterator[BoardState]:
        """Hold the board's lock, and yield its state to `append` to. With `create`, it need not exist yet."""
        from filelock import FileLock

        if create:
            self.require_usable()
        else:
            self.read()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"):
                for leftover in self.folder.rglob(".*.tmp"):
                    if re.fullmatch(TEMPORARY_NAME, leftover.name):
                        leftover.unlink()
                yield self.read() if self.path.exists() else BoardState()
        except OSError as error:
            raise OutputError(f"Cannot write {self.folder}: {error.strerror or error}.") from error

    def require_usable(self) -> None:
        """Refuse a folder that is no board, and is not free to become one."""
        if self.folder.is_file():
            raise OutputError(f"{self.folder} is a file; a board is a folder.")
        if holder := owner(self.path.resolve(), apart_from=self.path.resolve()):
            raise OutputError(f"{self.folder} belongs to {holder}. A new board needs a folder of its own.")
        # Listed before the ledger is looked for, because another process may be starting this board.
        names = [path.name for path in self.folder.glob("[!.]*")]
        foreign = [name for name in names if not re.fullmatch(r"release|(?is:README.*|LICENSE.*)", name)]
        if foreign and not self.path.exists():
            raise OutputError(
                f"{self.folder} holds {foreign[0]} and no {FILE}. A new board needs an empty folder."
            )

    def append(
        self,
        state: BoardState,
        kind: EntryKind,
        body: Model,
        key: SigningKey | None,
        files: Mapping[str, bytes] | None = None,
        withheld: Mapping[str, str] | None = None,
    ) -> LedgerEntry:
        """Add an entry if the rules allow it, and return it as the receipt.

        Call this within `writing`, with the state that it yields, which is updated. `files` maps paths within
        the board to the bytes to publish, and `withheld` to the salted hashes of files kept in the vault.
        """
        files = files or {}
        entry = LedgerEntry(
            format_version=max(body.oldest_format(), FIRST_FORMATS.get(kind, 1)),
            index=len(state.records),
            previous=state.records[-1][0].hash if state.records else None,
            kind=kind,
            timestamp=now(),
            body=body.model_dump(mode="json"),
            files={name: hash_bytes(data) for name, data in files.items()},
            withheld=dict(withheld or {}),
            signer=key.public if key else None,
        )
        entry.hash = entry.compute_hash()
        entry.signature = key.sign("ledger", entry.hash) if key else None
        for name, data in files.items():
            # A start that was killed leaves these same bytes. Anything else here is the user's.
            if not entry.index and (path := inside(self.folder, name)).exists() and path.read_bytes() != data:
                raise OutputError(f"{path} is in the way. A new board needs an empty folder.")
        state.admit(entry, body)
        self._store(entry, files)
        return entry

    def _store(self, entry: LedgerEntry, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            write_atomic(inside(self.folder, name), data)
        _write_git_rules(self.folder)
        earlier = self.path.read_bytes().rstrip() + b"\n" if entry.index else b""
        write_atomic(self.path, earlier + entry.model_dump_json().encode() + b"\n")


class TrialLedger(Ledger):
    """Takes entries under the same rules, without a signature, and writes nothing."""

    def __init__(self, board: StrPath) -> None:
        super().__init__(board)
        self._files: dict[str, bytes] = {}

    @contextmanager
    def writing(self, *, create: bool = False) -> Iterator[BoardState]:
        state = self.read()
        state.policy = state.policy.model_copy(update={"stewards": {}})
        yield state

    def file(self, entry: LedgerEntry, name: str) -> bytes:
        return self._files[name] if name in self._files else super().file(entry, name)

    def _store(self, entry: LedgerEntry, files: Mapping[str, bytes]) -> None:
        self._files |= {name: data for name, data in files.items() if not name.startswith("submissions/")}
