"""Options that several commands share, and their completions."""

import functools
import glob
import os
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from emma.errors import suggest
from emma.primitives import OODAxis, TaskID
from emma_cli import garbage
from emma_cli.guard import RECEIPT, OutputPath, output_option
from emma_cli.output import FORMATS, Destination

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path, readable=False)


def example(*lines: str) -> str:
    """An epilog for `--help` that shows the shell `lines` without rewrapping them."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def _completer(names: Callable[[], Iterable[str]], suffixes: tuple[str, ...]) -> Any:
    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
        paths = [
            p + os.sep * os.path.isdir(p)
            for p in glob.glob(glob.escape(typed) + "*")
            if p.endswith(suffixes) or os.path.isdir(p)
        ]
        return [*(name for name in names() if name.startswith(typed)), *sorted(paths)]

    return complete


def _recipe_names() -> list[str]:
    from emma.datasets.recipes import built_ins

    recipes, suites = built_ins()
    return [*suites, *recipes]


def _backbone_names() -> list[str]:
    from emma import plugins

    return list(plugins.installed(plugins.BACKBONES))


complete_recipe = _completer(_recipe_names, (".yaml", ".yml"))
complete_backbone = _completer(_backbone_names, (".py",))


class Named(click.ParamType):
    """A member of an enum in any letter case, or a lower-case alias. Messages call such a value `name`."""

    def __init__(self, kind: type[StrEnum], name: str, aliases: dict[str, StrEnum] | None = None) -> None:
        self.kind, self.name, self.aliases = kind, name, aliases or {}

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.aliases.get(str(value).lower()) or self.kind(value)
        except ValueError:
            self.fail(f"unknown {self.name} {value!r}. {suggest(value, self.kind)}", param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [
            CompletionItem(item.value) for item in self.kind if item.lower().startswith(incomplete.lower())
        ]


class OpenNamed(Named):
    """Like Named, for a list that a release may add to: the library judges any other name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


TASK = OpenNamed(TaskID, "task")
PROTOCOL = OpenNamed(OODAxis, "protocol")


def _from_env(name: str, *flags: str, **settings: Any) -> Decorator:
    return click.option(f"--{name}", *flags, envvar=f"EMMA_{name.upper()}", show_envvar=True, **settings)


def data(help: str = "A release folder.", *, required: bool = True, multiple: bool = False) -> Decorator:
    return _from_env("data", type=PATH, metavar="DATA", required=required, multiple=multiple, help=help)


def board(*, required: bool = True, help: str = "The board's folder.") -> Decorator:
    return _from_env("board", type=PATH, metavar="BOARD", required=required, help=help)


def key(help: str, *, required: bool = False) -> Decorator:
    return _from_env("key", type=PATH, metavar="KEY", required=required, help=help)


def submitter(*, required: bool) -> Decorator:
    return _from_env(
        "submitter", required=required, help="Your handle; on a roster, the name that your key has there."
    )


def output(help: str, metavar: str, *, required: bool = True, is_file: bool = False) -> Decorator:
    kind = OutputPath(is_file=is_file)
    return output_option("-o", "--output", kind=kind, metavar=metavar, required=required, help=help)


def plot(help: str) -> Decorator:
    return output_option("--plot", kind=OutputPath(is_file=True), metavar="FILE", help=help)


def layers(help: str) -> Decorator:
    return click.option("--layer", "layers", metavar="NAME|all", multiple=True, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
jobs = _from_env(
    "jobs", "-j", type=click.IntRange(1, 4096), metavar="N", help="Processes to use; all cores by default."
)
scheduler = _from_env(
    "scheduler", metavar="ADDRESS", help="A Dask scheduler whose workers share these folders."
)
seed = _from_env(
    "seed", type=click.IntRange(0, 2**53 - 1), default=0, metavar="N", help="The seed of the heads."
)
real = click.option(
    "--real",
    type=PATH,
    metavar="DATA",
    multiple=True,
    help="An imported counterpart, for the sim-to-real gap. Repeatable.",
)
tasks = click.option("--task", "tasks", type=TASK, multiple=True, help="Only this task. Repeatable.")
receipt = output_option(
    "--receipt",
    kind=OutputPath(is_file=True, own=RECEIPT),
    metavar="FILE",
    help="Also save the ledger entry here.",
)
trust = click.option(
    "--trust",
    type=PATH,
    metavar="KEY.pub",
    multiple=True,
    help="A steward's public key; entries by any other fail. Repeatable.",
)
sealed = click.option("--sealed", type=PATH, metavar="VAULT", required=True, help="The vault's folder.")
cache = click.option("--no-cache", is_flag=True, help="Encode again, and keep no embeddings.")
batch_size = click.option(
    "--batch-size",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Scenes per call of encode_batch; 16 by default.",
)


def _stack(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(
        lambda wrapped, decorate: decorate(wrapped), reversed(decorators), command
    )


def pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for value in values:
        name, equals, text = value.partition("=")
        if not (name and equals) or name in found or "://" in name:
            raise click.BadParameter(f"{value!r}: write key=value, and each key once.")
        found[name] = text
    return found


def backbone(*, as_argument: bool = False) -> Decorator:
    """The options that choose a model, which reach the command as one BackboneSource named `backbone`.

    With `as_argument`, the model's name is positional instead of `--backbone`.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(
            backbone: str,
            checkpoint: Path | None,
            option: dict[str, str],
            device: str,
            nondeterministic: bool,
            rank_layer: str | None,
            weights: str | None,
            input: dict[str, str],
            untrained: tuple[str, ...],
            **rest: Any,
        ) -> Any:
            from emma.backbones.spec import BackboneSource

            garbage.collect_as_usual()
            path = str(checkpoint) if checkpoint else None
            source = BackboneSource(
                backbone, path, option, device, nondeterministic, rank_layer, weights, input, untrained
            )
            return command(backbone=source, **rest)

        named = {"shell_complete": complete_backbone}
        return _stack(
            click.argument("backbone", **named)
            if as_argument
            else _from_env(
                "backbone",
                required=True,
                metavar="B",
                help="An installed name, file.py:factory, hf:ID, timm:NAME, or a file .onnx, .pt2 or .ts.",
                **named,
            ),
            click.option("--checkpoint", type=PATH, metavar="PATH", help="Its weights: a file or a folder."),
            click.option("--weights", metavar="NAME", help="Which set, where the checkpoint holds several."),
            click.option(
                "--untrained",
                metavar="PART",
                multiple=True,
                help="A part whose weights are meant to get no value, or all. Repeatable.",
            ),
            click.option(
                "--rank-layer", metavar="NAME", help="The layer to score; the last of your dict by default."
            ),
            click.option(
                "--option",
                metavar="KEY=VALUE",
                multiple=True,
                callback=pairs,
                help="An argument of its factory. Repeatable.",
            ),
            click.option(
                "--input",
                metavar="KEY=VALUE",
                multiple=True,
                callback=pairs,
                help="What it takes: antennas, samples, size, or layout (iq, channels, channels-last, "
                "complex, spectrogram, audio); and its output's feature_axis (first, last). Repeatable.",
            ),
            _from_env("device", default="cpu", help="Where to encode: cpu, cuda or cuda:N."),
            click.option(
                "--nondeterministic", is_flag=True, help="Allow CUDA kernels whose last bits do not repeat."
            ),
        )(run)

    return decorate


def tabular(command: Command) -> Command:
    """Add `--format`, `--json` and `-o`, which reach `command` as one Destination named `destination`."""

    @functools.wraps(command)
    def run(format: str | None, as_json: bool, output: Path | None, **rest: Any) -> Any:
        return command(destination=Destination.choose(format, as_json, output), **rest)

    choice = _from_env(
        "format",
        type=click.Choice(FORMATS, case_sensitive=False),
        help="A table by default, or what the name given to -o implies.",
    )
    return _stack(
        choice, as_json, output("Write here instead of stdout.", "FILE", required=False, is_file=True)
    )(run)
