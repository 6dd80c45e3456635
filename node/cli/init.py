"""`biasrecon init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from node.errors import NodeError
from node.settings.file import load_settings
from node.settings.template import fill_template


def init(
    config: Annotated[Path, typer.Option("--config", "-c", help="The file to write.")] = Path(
        "biasrecon.toml"
    ),
    host: Annotated[str, typer.Option(help="The PACS's name or address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="Its DICOM port.")] = 4242,
    ae_title: Annotated[str, typer.Option(help="Its AE title.")] = "ORTHANC",
    mrd_port: Annotated[int, typer.Option(min=1, max=65535, help="The port for scanners.")] = 9002,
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
        host=host,
        port=port,
        ae_title=ae_title,
    )
    if config.exists():
        raise NodeError(f"{config} exists already: edit it, or name another file with --config")
    config.write_text(text, "utf-8")
    try:
        settings = load_settings(config)
        assert settings.watch
        settings.watch.path.mkdir(parents=True, exist_ok=True)
    except (NodeError, OSError):
        config.unlink()
        raise
    option = f"--config {shlex.quote(str(config))}"
    print(f"Wrote {config}. Next:")
    print(f"  biasrecon check {option}")
    print(f"  biasrecon serve {option}")
    print(f"Then copy a raw file into {settings.watch.path}")
