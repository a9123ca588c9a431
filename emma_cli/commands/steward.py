"""`emma steward`."""

import os
from pathlib import Path
from typing import Any

import click

from emma import leaderboard, schemas
from emma_cli import options
from emma_cli.options import example
from emma_cli.output import Receipt, show
from emma_cli.progress import progress
from emma_cli.views import release_lines

_vault = click.option(
    "--sealed", type=options.PATH, metavar="VAULT", required=True, help="The vault's folder."
)
_signed_entry = options.stack(
    options.board(), options.key("A steward's signing key.", required=True), options.receipt
)


def _named_keys(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    from emma.leaderboard.keys import read_public_key

    keys = {}
    for value in values:
        name, path = Path(value).name.split(".")[0], value
        if "=" in value and not os.path.exists(value):
            name, _, path = value.partition("=")
        if name in keys:
            raise click.BadParameter(f"{name!r} is given twice.")
        keys[name] = read_public_key(path)
    return keys


def _keys(flag: str, name: str, help: str) -> options.Decorator:
    return options.repeatable(flag, name, metavar="NAME=KEY.pub", callback=_named_keys, help=help)


@click.group(epilog=example("emma steward keygen -o steward.key"))
def steward() -> None:
    """Run a sealed holdout, from its key to its closing."""


@steward.command(epilog=example("emma steward keygen -o steward.key"))
@options.output("The private key; the public one goes to KEY.pub.", "KEY", is_file=True)
@options.as_json
def keygen(output: Path, as_json: bool) -> None:
    """Make an Ed25519 signing key, for a steward or a submitter."""
    public = leaderboard.SigningKey.generate(output).public
    advice = f"Keep {output} to yourself, and hand out {output}.pub."
    show({"public_key": public, "path": str(output)}, as_json, public, advice)


@steward.command(
    epilog=example(
        "emma steward seal v0.4 --key steward.key --public data --sealed vault --board board \\",
        "    --member lab=lab.key.pub --operator lab --quota 3",
    )
)
@options.recipes
@options.output("The folder for the public release and its recipes.", "DATA", flags=["--public"])
@_vault
@options.count("--count", "Holdout scenes per dataset; as many as dev by default.", most=10**7)
@options.repeatable(
    "--open-site", "open_sites", help="A site of your own, whose holdout may use the public positions."
)
@_keys("--steward", "stewards", "Another steward.")
@_keys("--member", "roster", "A submitter on the roster.")
@options.repeatable("--operator", "operators", help="A member who must pre-register.")
@options.count("--quota", "Scored holdout submissions per submitter; no limit by default.", most=10**9)
@options.jobs
@_signed_entry
def seal(operators: tuple[str, ...], receipt: Receipt, **arguments: Any) -> None:
    """Generate a secret holdout, and open a board that commits to it."""
    from emma.leaderboard.steward import seal

    rules = {name: arguments.pop(name) for name in ("stewards", "roster", "quota")}
    policy = schemas.Policy.build(operators=list(operators), **rules)
    release, entry = seal(policy=policy, progress=progress, **arguments)
    receipt.show(entry, {"data_release_hash": release.content_hash}, *release_lines(release))


@steward.command(
    epilog=example("emma steward unseal --sealed vault --board board --key steward.key -o blind")
)
@_vault
@options.output("The blind pack's folder.", "BLIND")
@_signed_entry
def unseal(output: Path, receipt: Receipt, **arguments: Any) -> None:
    """End pre-registration, and write the holdout's inputs without labels."""
    from emma.leaderboard.steward import unseal

    entry = unseal(output=output, **arguments)
    receipt.show(entry, entry.body, f"The blind pack is in {output}: {entry.body['holdout_hash']}")


@steward.command(epilog=example("emma steward attest replay --board board --key steward.key"))
@click.argument("replay", type=options.PATH)
@_signed_entry
def attest(receipt: Receipt, **arguments: Any) -> None:
    """Sign the result of `emma replay` onto the board. One that failed marks the row as disputed."""
    from emma.leaderboard.steward import attest

    record, entry = attest(**arguments)
    verdict = f"{record.subject_id} is marked as {'replayed' if record.agrees else 'disputed'}."
    seen = f"Seen, since the labels were memorized: {', '.join(record.memorized)}" if record.memorized else ""
    receipt.show(entry, entry.body, *filter(None, [verdict, record.problem, seen]))


@steward.command(
    epilog=example("emma steward rekey --member lab=new.key.pub --board board --key steward.key")
)
@_keys("--steward", "stewards", "A steward's new key.")
@_keys("--member", "roster", "A member's new key.")
@options.board()
@options.key("A steward's signing key.")
@click.option("--sealed", type=options.PATH, metavar="VAULT", help="Signs where no steward has a key left.")
@options.receipt
def rekey(receipt: Receipt, **arguments: Any) -> None:
    """Replace a lost key. The quota, rows and pre-registrations stay with the name."""
    from emma.leaderboard.steward import rekey

    names = ", ".join([*arguments["stewards"], *arguments["roster"]])
    entry = rekey(**arguments)
    receipt.show(entry, entry.body, f"The board now takes only the new key of {names}.")


@steward.command(
    epilog=example("emma steward admit --member third=third.key.pub --board board --key steward.key")
)
@_keys("--member", "roster", "A new member's key.")
@options.repeatable("--operator", "operators", help="A new member who must pre-register.")
@_signed_entry
def admit(receipt: Receipt, **arguments: Any) -> None:
    """Add members to a sealed board's roster."""
    from emma.leaderboard.steward import admit

    entry = admit(**arguments)
    receipt.show(entry, entry.body, f"{', '.join(arguments['roster'])} may now submit.")


@steward.command(epilog=example("emma steward close --sealed vault --board board --key steward.key"))
@options.repeatable(
    "--sealed", type=options.PATH, metavar="VAULT", required=True, help="A copy of the vault."
)
@_signed_entry
def close(receipt: Receipt, **arguments: Any) -> None:
    """End scoring, and publish the secret, the bundles and the unrounded scores.

    Give each steward's copy of the vault.
    """
    from emma.leaderboard.steward import close

    entry = close(**arguments)
    receipt.show(entry, {"closed": True}, "The board is closed. Anyone can now run `emma audit` on it.")
