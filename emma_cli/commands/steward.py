"""`emma steward`."""

import os
from pathlib import Path
from typing import Any

import click

from emma_cli import options
from emma_cli.guard import OutputPath, output_option
from emma_cli.output import show
from emma_cli.progress import progress
from emma_cli.views import release_lines, show_receipt

_steward_key = options.key("A steward's signing key.", required=True)


@click.group("steward", epilog=options.example("emma steward keygen -o steward.key"))
def command() -> None:
    """Run a sealed holdout, from its key to its closing."""


@command.command("keygen", epilog=options.example("emma steward keygen -o steward.key"))
@options.output("The private key; the public one goes to KEY.pub.", "KEY", is_file=True)
@options.as_json
def keygen(output: Path, as_json: bool) -> None:
    """Make an Ed25519 signing key, for a steward or a submitter."""
    from emma.leaderboard import SigningKey

    key = SigningKey.generate(output)
    show(
        {"public_key": key.public, "path": str(output)},
        as_json,
        key.public,
        f"Keep {output} to yourself, and hand out {output}.pub.",
    )


def _named_keys(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    from emma.leaderboard.keys import read_public_key

    keys = {}
    for value in values:
        name, _, path = (
            value.partition("=")
            if "=" in value and not os.path.exists(value)
            else (Path(value).name.split(".")[0], "", value)
        )
        if name in keys:
            raise click.BadParameter(f"{name!r} is given twice.")
        keys[name] = read_public_key(path)
    return keys


def _keys_option(flag: str, name: str, help: str) -> options.Decorator:
    return click.option(flag, name, metavar="NAME=KEY.pub", multiple=True, callback=_named_keys, help=help)


@command.command(
    "seal",
    epilog=options.example(
        "emma steward seal v0.4 --key steward.key --public data --sealed vault --board board \\",
        "    --member lab=lab.key.pub --operator lab --quota 3",
    ),
)
@click.argument(
    "recipes", nargs=-1, required=True, metavar="RECIPE|SUITE...", shell_complete=options.complete_recipe
)
@_steward_key
@output_option(
    "--public",
    kind=OutputPath(is_file=False),
    metavar="DATA",
    required=True,
    help="The folder for the public release and its recipes.",
)
@options.sealed
@options.board()
@click.option(
    "--count",
    type=click.IntRange(1, 10**7),
    metavar="N",
    help="Holdout scenes per dataset; as many as dev by default.",
)
@click.option(
    "--open-site",
    "open_sites",
    metavar="NAME",
    multiple=True,
    help="A site of your own, whose holdout may use the public positions. Repeatable.",
)
@_keys_option("--steward", "stewards", "Another steward. Repeatable.")
@_keys_option("--member", "roster", "A submitter on the roster. Repeatable.")
@click.option(
    "--operator",
    "operators",
    metavar="NAME",
    multiple=True,
    help="A member who must pre-register. Repeatable.",
)
@click.option(
    "--quota",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="Scored holdout submissions per submitter; no limit by default.",
)
@options.jobs
@options.receipt
@options.as_json
def seal(
    stewards: dict[str, str],
    roster: dict[str, str],
    operators: tuple[str, ...],
    quota: int | None,
    receipt: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Generate a secret holdout, and open a board that commits to it."""
    from emma.leaderboard import steward
    from emma.schemas import Policy

    policy = Policy.build(stewards=stewards, roster=roster, operators=list(operators), quota=quota)
    release, entry = steward.seal(policy=policy, progress=progress, **arguments)
    show_receipt(
        entry, receipt, as_json, {"data_release_hash": release.content_hash}, *release_lines(release)
    )


@command.command(
    "unseal",
    epilog=options.example("emma steward unseal --sealed vault --board board --key steward.key -o blind"),
)
@options.sealed
@options.board()
@_steward_key
@options.output("The blind pack's folder.", "BLIND")
@options.receipt
@options.as_json
def unseal(receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """End pre-registration, and write the holdout's inputs without labels."""
    from emma.leaderboard import steward

    entry = steward.unseal(**arguments)
    show_receipt(
        entry,
        receipt,
        as_json,
        entry.body,
        f"The blind pack is in {arguments['output']}: {entry.body['holdout_hash']}",
    )


@command.command(
    "attest", epilog=options.example("emma steward attest replay --board board --key steward.key")
)
@click.argument("replay", type=options.PATH)
@options.board()
@_steward_key
@options.receipt
@options.as_json
def attest(receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """Sign the result of `emma replay` onto the board. One that failed marks the row as disputed."""
    from emma.leaderboard import steward

    record, entry = steward.attest(**arguments)
    show_receipt(
        entry,
        receipt,
        as_json,
        entry.body,
        f"{record.subject_id} is marked as {'replayed' if record.agrees else 'disputed'}.",
        *filter(None, [record.problem]),
    )


@command.command(
    "rekey",
    epilog=options.example("emma steward rekey --member lab=new.key.pub --board board --key steward.key"),
)
@_keys_option("--steward", "stewards", "A steward's new key. Repeatable.")
@_keys_option("--member", "roster", "A member's new key. Repeatable.")
@options.board()
@options.key("A steward's signing key.")
@click.option("--sealed", type=options.PATH, metavar="VAULT", help="Signs where no steward has a key left.")
@options.receipt
@options.as_json
def rekey(receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """Replace a lost key. The quota, rows and pre-registrations stay with the name."""
    from emma.leaderboard import steward

    entry = steward.rekey(**arguments)
    names = ", ".join([*arguments["stewards"], *arguments["roster"]])
    show_receipt(entry, receipt, as_json, entry.body, f"The board now takes only the new key of {names}.")


@command.command(
    "admit",
    epilog=options.example("emma steward admit --member third=third.key.pub --board board --key steward.key"),
)
@_keys_option("--member", "roster", "A new member's key. Repeatable.")
@click.option(
    "--operator", "operators", metavar="NAME", multiple=True, help="A new member who must pre-register."
)
@options.board()
@_steward_key
@options.receipt
@options.as_json
def admit(receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """Add members to a sealed board's roster."""
    from emma.leaderboard import steward

    entry = steward.admit(**arguments)
    show_receipt(entry, receipt, as_json, entry.body, f"{', '.join(arguments['roster'])} may now submit.")


@command.command(
    "close", epilog=options.example("emma steward close --sealed vault --board board --key steward.key")
)
@click.option(
    "--sealed",
    type=options.PATH,
    metavar="VAULT",
    required=True,
    multiple=True,
    help="The vault; repeat it for each steward's copy.",
)
@options.board()
@_steward_key
@options.receipt
@options.as_json
def close(receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """End scoring, and publish the secret, the bundles and the unrounded scores."""
    from emma.leaderboard import steward

    show_receipt(
        steward.close(**arguments),
        receipt,
        as_json,
        {"closed": True},
        "The board is closed. Anyone can now run `emma audit` on it.",
    )
