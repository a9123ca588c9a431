"""Every way in for a key takes a whole one, or refuses."""

import base64
from pathlib import Path

import pytest

from emma.errors import InvalidInputError
from emma.leaderboard import SigningKey, steward
from emma.leaderboard.keys import read_public_key
from emma.schemas import Policy
from support import contents, emma, write


@pytest.fixture
def public():
    return SigningKey.generate("new.key").public


def test_a_public_key_that_is_cut_anywhere_is_refused(public):
    for length in range(len(public)):
        with pytest.raises(InvalidInputError, match=r"cut\.pub"):
            read_public_key(write("cut.pub", public[:length]))


@pytest.mark.parametrize("saved", ["{}", "\ufeff{} ada@lab\r\n", "\n  {}\tssh-ed25519 key of Zoë\n\n"])
def test_a_public_key_reads_the_same_however_it_was_saved(public, saved):
    Path("saved.pub").write_bytes(saved.format(public).encode())
    assert read_public_key("saved.pub") == public


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda key: f"{key[:52]}\n{key[52:]}", "cut short"),
        (lambda key: f"{key}AAAA", "damaged"),
        (lambda key: f"{key}\n{SigningKey.generate('other.key').public}", "several keys"),
    ],
)
def test_a_wrapped_or_doubled_public_key_is_refused(public, change, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_public_key(write("bad.pub", change(public)))


def test_no_command_or_function_takes_a_cut_key(sealed, public):
    write("cut.pub", cut := public[:-8])
    before, places = contents("board"), {"public": "p", "sealed": "v", "board": "b"}
    for line in (
        "steward rekey --member lab=cut.pub --board board --key steward.key",
        "steward rekey --steward second=cut.pub --board board --key steward.key",
        "steward seal recipe.yaml --member lab=cut.pub --key steward.key --public p --sealed v --board b",
        "ledger verify board --trust cut.pub",
        "audit board --trust cut.pub -o audit",
    ):
        assert "cut.pub is cut short" in emma(line, code=3).stderr
    for call in (
        lambda: steward.rekey("board", roster={"lab": cut}, key="steward.key"),
        lambda: steward.rekey("board", stewards={"second": cut}, key="steward.key"),
        lambda: steward.seal("recipe.yaml", key="steward.key", policy=Policy(roster={"lab": cut}), **places),
        lambda: steward.seal("recipe.yaml", key="steward.key", policy=Policy(stewards={"b": cut}), **places),
        lambda: steward.audit("board", "audit", trusted=[cut]),
    ):
        with pytest.raises(InvalidInputError, match="cut short"):
            call()
    assert contents("board") == before
    assert steward.rekey("board", roster={"lab": f"{public} ada@lab\n"}, key="steward.key").body[
        "roster"
    ] == {"lab": public}


def test_a_private_key_with_any_byte_changed_or_cut_off_is_refused_or_still_the_same(public):
    first, *lines, last = Path("new.key").read_bytes().splitlines()
    body, refused = base64.b64decode(b"".join(lines)), 0
    for at in range(len(body)):
        for changed in (body[:at], body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]):
            Path("bad.key").write_bytes(b"\r\n".join([first, base64.b64encode(changed), last, b""]))
            try:
                assert SigningKey.load("bad.key").public == public
            except InvalidInputError:
                refused += 1
    assert refused > 1.9 * len(body)
