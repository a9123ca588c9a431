"""Ed25519 keys in OpenSSH format."""

import base64
import hmac
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from emma.errors import InvalidInputError, OutputError
from emma.files import StrPath, read_limited, write_atomic
from emma.outputs import require_replaceable

Purpose = Literal["ledger", "submission"]
"""Signed together with the hash, so that a signature cannot be moved to another kind of record."""

_MAX_KEY_BYTES = 1 << 16


class SigningKey:
    """An Ed25519 private key with its owner's name. `public` is in OpenSSH's form."""

    def __init__(self, private: Ed25519PrivateKey, name: str) -> None:
        self._private, self.name = private, name
        self.public = _as_text(private.public_key())

    @classmethod
    def generate(cls, path: StrPath) -> Self:
        """Write a new key to `path`, for its owner only, and to `path.pub`. A key is never replaced."""
        path, public = Path(path), Path(f"{path}.pub")
        for file in (path, public):
            if os.path.lexists(file):
                raise OutputError(f"{file} exists, and a key is never replaced. Choose another name.")
            require_replaceable(file)
        key = cls(Ed25519PrivateKey.generate(), path.stem)
        write_atomic(public, f"{key.public}\n".encode())
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
        write_atomic(path, key._private.private_bytes(*form), private=True)
        return key

    @classmethod
    def load(cls, path: "StrPath | SigningKey") -> "Self | SigningKey":
        """The OpenSSH key, without a passphrase, in a file. It is named after the file's stem."""
        if isinstance(path, SigningKey):
            return path
        data = read_limited(Path(path), _MAX_KEY_BYTES)
        try:
            private = serialization.load_ssh_private_key(data, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, Ed25519PrivateKey):
            raise InvalidInputError(
                f"{path} is not an OpenSSH Ed25519 private key without a passphrase. "
                "`emma steward keygen` makes one."
            )
        # The file also holds the public half, which `cryptography` does not compare with the private one.
        body = data.partition(b"BEGIN OPENSSH PRIVATE KEY")[2].partition(b"-----END")[0]
        if private.public_key().public_bytes_raw() not in base64.b64decode(body):
            raise InvalidInputError(
                f"{path} is damaged: its two halves do not match. Restore it from a copy."
            )
        return cls(private, Path(path).stem)

    @classmethod
    def for_recovery(cls, secret: str) -> Self:
        """The key that follows from a vault's hexadecimal `secret`, for when every steward's key is lost."""
        seed = hmac.digest(bytes.fromhex(secret), b"recovery-key", "sha256")
        return cls(Ed25519PrivateKey.from_private_bytes(seed), "the vault")

    def sign(self, purpose: Purpose, content_hash: str) -> str:
        """The base64 signature of `content_hash`, valid only for the kind of record that `purpose` names."""
        return base64.b64encode(self._private.sign(_message(purpose, content_hash))).decode()


Key = StrPath | SigningKey
"""A signing key, or the path of its file."""


def _as_text(key: serialization.SSHPublicKeyTypes) -> str:
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def _message(purpose: Purpose, content_hash: str) -> bytes:
    return f"emma-{purpose} {content_hash}".encode()


def public_key(text: str, source: object) -> str:
    """The one OpenSSH Ed25519 key in `text`, spelt as a board compares keys. Errors name `source`."""
    words = text.split()
    if len(words) < 2 or words[0] != "ssh-ed25519":
        raise InvalidInputError(f"{source} is not an Ed25519 public key. Give the .pub file, in UTF-8.")
    if len(re.findall(r"ssh-\w+\s+AAAA", text)) > 1:
        raise InvalidInputError(f"{source} holds several keys. Give each in a file of its own.")
    try:
        key = serialization.load_ssh_public_key(" ".join(words[:2]).encode())
    except ValueError:
        raise InvalidInputError(
            f"{source} is cut short or damaged, so nobody could sign with it. Get the .pub file again."
        ) from None
    return _as_text(key)


def public_keys(keys: Mapping[str, str]) -> dict[str, str]:
    return {name: public_key(text, f"The key of '{name}'") for name, text in keys.items()}


def read_public_key(path: StrPath) -> str:
    """The key in a `.pub` file, without its comment."""
    return public_key(read_limited(Path(path), _MAX_KEY_BYTES).decode("utf-8-sig", "replace"), path)


def is_signed_by(public: str | None, signature: str | None, purpose: Purpose, content_hash: str) -> bool:
    """A missing or malformed key or signature gives False."""
    try:
        key = serialization.load_ssh_public_key((public or "").encode())
        if isinstance(key, Ed25519PublicKey):
            key.verify(base64.b64decode(signature or "", validate=True), _message(purpose, content_hash))
            return True
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        pass
    return False
