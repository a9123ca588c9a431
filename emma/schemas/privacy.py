"""What of a user's own words may stand in a file that others get: no secret, and no local path."""

import re
from collections.abc import Mapping

from emma.hashing import hash_json, short

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|api_?key|(^|[_-])(token|key|auth|pass|pwd|pw|pin|login)$", re.I
)
_WORD = r"(?:[a-z]{1,16}\d{0,2}|[A-Z][a-z]{0,11}|[A-Z]{1,5}|-?\d{1,9}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,3})?)"
_PLAIN = re.compile(rf"[\[(]?(?:{_WORD}(?:(?:[,_x-]|, ){_WORD}){{0,11}})?[\])]?")
"""Numbers, short words and lists of them. A token, an address or a file's name is none of these."""
_WITHHELD = re.compile(r"<withheld( [0-9a-f]{4})?>")
_PATH = re.compile(r"(?<![\w.:/])(?:~|[A-Za-z]:)?[/\\](?:[^\s/\\:'\"]+[/\\])+")


def public_options(options: Mapping[str, str]) -> dict[str, str]:
    """Each value that is plainly harmless, and a mark in place of any other.

    Where the name does not speak of a secret, four digits of a hash keep two runs' labels apart.
    """
    public = {}
    for name, value in options.items():
        if _WITHHELD.fullmatch(value):
            public[name] = value
        elif _SECRET_NAME.search(name):
            public[name] = "<withheld>"
        elif len(value) <= 100 and _PLAIN.fullmatch(value):
            public[name] = value
        else:
            public[name] = f"<withheld {short(hash_json(value), 4)}>"
    return public


def public_text(text: str, options: Mapping[str, str]) -> str:
    """`text` without the folders of its absolute paths, and without the withheld values of `options`."""
    public = public_options(options)
    for name in sorted(options, key=lambda name: -len(options[name])):
        if options[name] and public[name] != options[name]:
            text = re.sub(rf"(?<!\w){re.escape(options[name])}(?!\w)", public[name], text)
    return _PATH.sub("", text)


def has_credentials(address: str) -> bool:
    """Whether a web address has a user's name before its host, or a secret or a signature in its query."""
    names = re.findall(r"[?&#]([\w.-]+)=", address)
    has_secret = any(_SECRET_NAME.search(name) or re.search(r"(?i)(^sig|signature)$", name) for name in names)
    return has_secret or bool(re.match(r"\w+://[^/?#]*@", address))
