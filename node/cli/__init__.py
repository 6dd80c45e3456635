"""The `biasrecon` command. Only the module of the command that is asked for gets imported."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from node.errors import NodeError
from node.startup import loading_for_good
from node.text import printable

# Each command's module holds a function of the command's name, or a Typer group `app`.
COMMANDS = {
    "demo": ("demo", "Stream a simulated scan through a node into an embedded PACS."),
    "init": ("admin", "Write a configuration file to start from."),
    "serve": ("admin", "Run the node."),
    "send": ("raw.send", "Stream an MRD file to a node, as a scanner does."),
    "recon": ("raw.recon", "Reconstruct a raw file into DICOM files."),
    "inspect": ("raw.inspect", "Say what a raw file holds and what the node would do with it."),
    "status": ("scans.status", "Show queues, held scans, destinations and disk."),
    "check": (
        "admin",
        "Try the configuration, database, disk, model, device and every DICOM peer.",
    ),
    "audit": ("scans.audit", "Find out how each image was made."),
    "scan": ("scans.scan", "Assign, retry, reprocess, resend or cancel a scan."),
    "user": ("user", "Add, list or change the console's accounts."),
    "backup": ("admin", "Copy the records and files of a node, also while it runs."),
    "train": ("research.train", "Train a prior."),
    "evaluate": ("research.evaluate", "Compare reconstruction methods on fully sampled data."),
    "model": ("research.model", "Manage model files."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 when done, 1 with one line that names the cause, or 2 for wrong usage."""
    if isinstance(sys.stdout, TextIOWrapper):  # Names and δ must print in any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    with loading_for_good() if arguments is None else nullcontext():
        arguments = sys.argv[1:] if arguments is None else arguments
        completing = os.environ.get("COMP_WORDS", os.environ.get("_TYPER_COMPLETE_ARGS", ""))
        words = arguments or completing.split()[1:]
        app = _app(words[0] if words else None)
    try:
        app(arguments, prog_name="biasrecon")
    except (NodeError, OSError, ValueError) as error:
        if not _is_expected(error):
            raise
        print(f"error: {printable(_one_line(error))}", file=sys.stderr)
        sys.exit(1)


def _app(wanted: str | None) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name, (place, summary) in COMMANDS.items():
        if name != wanted:
            app.command(name, help=summary)(lambda: None)
        elif hasattr(module := import_module(f"node.cli.{place}"), "app"):
            app.add_typer(module.app, name=name, help=summary, no_args_is_help=True)
        else:
            app.command(name)(getattr(module, name))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"biasrecon {version('biasrecon')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """An MRI reconstruction node: ISMRMRD in, DICOM out, every step audited. For research use."""
    os.umask(0o077)


def _is_expected(error: Exception) -> bool:
    from adapters.scan import RefusedError
    from recon_core.types import InputError

    return isinstance(error, NodeError | OSError | RefusedError | InputError)


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines())
