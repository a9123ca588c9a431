"""`emma backbone`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emma_cli import options
from emma_cli.output import Destination, Table, show

if TYPE_CHECKING:
    from emma.backbones.checks import CheckReport


@click.group("backbone", epilog=options.example("emma backbone check model.py:build --checkpoint model.pt"))
def command() -> None:
    """List backbones, and check one before a long run."""


@command.command("list", epilog=options.example("emma backbone list"))
@options.tabular
def list_backbones(destination: Destination) -> None:
    """List the installed backbones, without importing any."""
    from emma import plugins

    points = plugins.installed(plugins.BACKBONES).values()
    destination.emit(
        Table.of(
            [{"name": p.name, "factory": p.value, "package": p.dist.name if p.dist else None} for p in points]
        )
    )


def _shapes_on(report: "CheckReport", dataset: str) -> list[str]:
    layers = report.layer_widths[dataset]
    return [
        f"{dataset}: {report.widths[dataset]} features",
        f"  scene   {report.shapes[dataset]}",
        f"  model   {report.pieces.get(dataset, 'takes it as it is')}",
        f"  layers  {', '.join(f'{name} ({width})' for name, width in layers.items())}",
    ]


@command.command(
    "check", epilog=options.example("emma backbone check model.py:build --checkpoint model.pt --data data")
)
@options.backbone(as_argument=True)
@options.data("Try this release's scenes; noise by default.", required=False)
@options.as_json
def check(backbone: Any, data: Path | None, as_json: bool) -> None:
    """Check that a backbone keeps the encoding contract, and print its fingerprint."""
    from emma.backbones.checks import CHECKS, check_backbone

    report = check_backbone(backbone, data)
    absent = report.identity.not_from_checkpoint
    show(
        {
            **report.identity.model_dump(),
            "widths": report.widths,
            "layers": report.layers,
            "ranked_layers": report.ranked_layers,
            "shapes": report.shapes,
            "pieces": report.pieces,
            "layer_widths": report.layer_widths,
            "scenes": report.scenes,
            "passed": CHECKS,
            "opaque": report.opaque,
        },
        as_json,
        f"OK on {report.scenes} scenes: {', '.join(CHECKS)}.",
        *([f"Input: {report.identity.input_text}"] if report.identity.input else []),
        *(line for name in report.widths for line in _shapes_on(report, name)),
        f"Ranked layer: {', '.join(dict.fromkeys(report.ranked_layers.values()))}",
        *([f"Without a value, but unused or named as untrained: {', '.join(absent)}"] if absent else []),
        f"Fingerprint: {report.identity.fingerprint} ({report.identity.scheme})",
        *(f"  {part:8} {digest}" for part, digest in report.identity.parts.items()),
        *(f"Not cached, because {name} cannot be fingerprinted." for name in report.opaque[:1]),
    )
