"""The entry point: finding subcommands, and turning errors and signals into exit codes."""

import _thread
import io
import os
import shutil
import signal
import subprocess
import sys
import threading
from importlib import import_module
from typing import Any

import click

from emma import __version__
from emma.errors import EmmaError, suggest
from emma.parallel import keep_heap
from emma.text import printable
from emma_cli import config, garbage
from emma_cli.progress import log_to_stderr

SECTIONS = {
    "Data": (
        "recipe",
        "task",
        "site",
        "generate",
        "catalog",
        "import",
        "export",
        "verify",
        "inspect",
        "controls",
    ),
    "Models": ("backbone", "eval", "embed", "predict", "replay", "cache"),
    "Submitting": ("write", "validate", "submit", "prereg"),
    "Boards": ("score", "rescore", "leaderboard", "board", "ledger", "steward", "audit"),
    "Results": ("compare", "agreement", "query", "report"),
    "Set-up": ("schema", "completions"),
}
COMMANDS = [name for names in SECTIONS.values() for name in names]
_MODULES = {
    "releases": ("recipe", "site", "generate", "verify"),
    "import_": ("import",),
    "inspecting": ("inspect", "controls"),
    "models": SECTIONS["Models"],
    "submitting": SECTIONS["Submitting"],
    "boards": ("score", "rescore", "board", "ledger", "audit"),
    "results": (*SECTIONS["Results"], "leaderboard"),
    "set_up": SECTIONS["Set-up"],
}
"""The commands in each module of `emma_cli.commands`. Any other is in the module of its own name."""
_INTERRUPTED, _PIPE_CLOSED, _TERMINATED = 130, 141, 143
_RESEND_AFTER_S = 0.05


class Terminated(KeyboardInterrupt):
    """SIGTERM, as from a scheduler or `timeout`. It tidies up as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated


def _stop_on_signals() -> None:
    """Raise `Terminated` on SIGTERM, and send an interrupt again if Python drops it.

    Python drops what is raised in a finalizer or in a callback from C, and threadpoolctl runs such callbacks
    before every job. The interrupt is sent later, since one raised inside the hook would be dropped too.
    """
    report = sys.unraisablehook

    def resend(dropped: "sys.UnraisableHookArgs") -> None:
        if not issubclass(dropped.exc_type, KeyboardInterrupt):
            report(dropped)
            return
        number = signal.SIGTERM if dropped.exc_type is Terminated else signal.SIGINT
        timer = threading.Timer(_RESEND_AFTER_S, _thread.interrupt_main, [number])
        timer.daemon = True
        timer.start()

    signal.signal(signal.SIGTERM, _terminate)
    sys.unraisablehook = resend


class Emma(click.Group):
    """The top-level group, which imports a command only when needed and turns errors into exit codes.

    An unknown command NAME runs the program `emma-NAME`, if there is one on the PATH.
    """

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        home = next((module for module, names in _MODULES.items() if cmd_name in names), cmd_name)
        found = vars(import_module(f"emma_cli.commands.{home}")).values()
        return next(item for item in found if isinstance(item, click.Command) and item.name == cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if name not in COMMANDS and not ctx.resilient_parsing:
            if os.sep not in name and (program := shutil.which(f"emma-{name}")):
                if os.name == "posix":
                    os.execv(program, [program, *args[1:]])
                ctx.exit(subprocess.call([program, *args[1:]]))
            ctx.fail(f"'{printable(name)}' is not an emma command. {suggest(name, COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = [(name.ljust(11), self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(name, own.get_short_help_str(64)) for name, own in commands if own])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                with config.applied():
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except EmmaError as error:
            click.echo(printable(f"{type(error).__name__}: {error}", keep="\n"), err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt as stop:
            click.echo("Interrupted.", err=True)
            ctx.exit(_TERMINATED if isinstance(stop, Terminated) else _INTERRUPTED)
        except OSError as error:
            # Python would otherwise try the failed output again on its way out, and complain.
            sys.stdout = io.StringIO()
            if isinstance(error, BrokenPipeError):
                ctx.exit(_PIPE_CLOSED)
            click.echo(printable(f"{type(error).__name__}: {error}"), err=True)
            ctx.exit(EmmaError.exit_code)


@click.group(
    "emma",
    cls=Emma,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  emma generate demo -o data\n  emma eval --data data --backbone classical -o run",
)
@click.version_option(__version__, prog_name="emma")
def cli() -> None:
    """Score frozen radio foundation models on environments, receivers and bands that they never saw."""
    log_to_stderr()


def main() -> None:
    """Run the `emma` command and exit.

    This sets the process's garbage collection, allocator and signal handling, so a program that wants to keep
    its own calls `cli` instead.
    """
    # Parallel work goes through processes with one thread each; idle BLAS threads only slow start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    garbage.collect_rarely()
    keep_heap()
    _stop_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="emma")
