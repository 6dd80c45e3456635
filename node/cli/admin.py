"""Setting up and running a node: `init`, `check`, `serve` and `backup`."""

import shlex
import signal
import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

from node.cli.options import Config
from node.errors import NodeError
from node.settings.file import fill_template, load_settings
from node.startup import start_logging
from node.text import printable


def init(
    config: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path(
        "biasrecon.toml"
    ),
    host: Annotated[str, typer.Option(help="The PACS's name or address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="Its DICOM port.")] = 4242,
    ae_title: Annotated[str, typer.Option(help="Its AE title.")] = "ORTHANC",
    mrd_port: Annotated[int, typer.Option(min=1, max=65535, help="The port for scanners.")] = 9002,
    console_port: Annotated[int, typer.Option(min=1, max=65535, help="The console's port.")] = 9080,
    data_dir: Annotated[
        Path | None, typer.Option(help="Default: biasrecon-data, beside the file.")
    ] = None,
    watch: Annotated[
        Path | None, typer.Option(help="The watch folder. Default: raw-export, beside the file.")
    ] = None,
) -> None:
    """Write a commented configuration file, and make its watch folder. Nothing is overwritten."""
    text = fill_template(
        data_dir=data_dir.expanduser().absolute() if data_dir else "biasrecon-data",
        watch=watch.expanduser().absolute() if watch else "raw-export",
        mrd_port=mrd_port,
        console_port=console_port,
        host=host,
        port=port,
        ae_title=ae_title,
    )
    if config.exists():
        raise NodeError(f"{config} exists already: edit it, or name another file with --config")
    config.write_text(text, "utf-8")
    try:
        settings = load_settings(config)
        assert settings.watch and settings.console
        settings.watch.path.mkdir(parents=True, exist_ok=True)
    except (NodeError, OSError):
        config.unlink()
        raise
    option = f"--config {shlex.quote(str(config))}"
    print(f"Wrote {config}. Next:")
    print(f"  biasrecon check {option}")
    print(f"  biasrecon user add NAME --role admin {option}")
    print(f"  biasrecon serve {option}")
    print(f"Then copy a raw file into {settings.watch.path}, and open {settings.console.address}")


def check(config: Config) -> None:
    """Try the configuration, database, disk, model, device and every DICOM peer."""
    from node.monitoring.checks import FAULTS, checks

    settings = load_settings(config)
    print(f"ok    configuration: {config}")
    failed = []
    for name, attempt in checks(settings):
        try:
            line = f"ok    {name}: {attempt()}"
        except FAULTS as fault:
            failed.append(name)
            line = f"FAIL  {name}: {fault}"
        print(printable(line), flush=True)
    if failed:
        raise NodeError(f"failed: {', '.join(failed)}")


def serve(config: Config) -> None:
    """Run the node until SIGTERM or Ctrl-C."""
    from node.service import Service

    run_until_signal(Service(load_settings(config)))


def run_until_signal(service: AbstractContextManager) -> None:
    start_logging()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with service:
        while not stop.wait(1):  # A signal that another thread took is handled only on waking.
            pass


def backup(
    folder: Annotated[
        Path, typer.Argument(help="Empty, or an earlier backup to bring up to date.")
    ],
    config: Config,
) -> None:
    """Copy the records and files of a node, also while it runs."""
    from node.actions.backup import back_up

    count = back_up(load_settings(config), folder)
    print(f"Backed up the database and {count} new or changed files to {folder}")
