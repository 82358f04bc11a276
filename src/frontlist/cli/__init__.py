"""The `frontlist` command. Each command imports the library late, so that `--help` is quick."""

import io
import sys
import warnings
from typing import Annotated

import typer

from frontlist.cli.backup import backup, restore
from frontlist.cli.book import book
from frontlist.cli.commands import Commands, as_command
from frontlist.cli.demo import demo
from frontlist.cli.evaluate import evaluate
from frontlist.cli.experiment import experiment
from frontlist.cli.fit import fit
from frontlist.cli.history import export, import_
from frontlist.cli.inspect import inspect
from frontlist.cli.output import note
from frontlist.cli.predict import predict
from frontlist.cli.recommend import recommend
from frontlist.cli.replay import replay
from frontlist.cli.serve import serve
from frontlist.cli.simulate import simulate
from frontlist.cli.tradeoff import tradeoff
from frontlist.errors import Advice, InputError

app = typer.Typer(
    cls=Commands,
    help="A recommender system for sites whose items are new every day.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
judging = evaluate, replay, experiment, simulate, tradeoff, book
for command in (
    demo,
    fit,
    predict,
    recommend,
    inspect,
    *judging,
    serve,
    import_,
    export,
    backup,
    restore,
):
    # Without a short help of its own, the list of commands cuts each sentence off.
    app.command(command.__name__.removesuffix("_"), short_help=command.__doc__)(as_command(command))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"frontlist {version('frontlist')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _text(warning: Warning | str) -> str:
    return warning.for_commands if isinstance(warning, Advice) else str(warning)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Ids may be any text, whatever the locale.
    warnings.showwarning = lambda message, *_, **__: note(f"Warning: {_text(message)}")
    try:
        app(prog_name="frontlist")
    except InputError as error:
        note(f"Error: {error.for_commands}")
        sys.exit(2)
