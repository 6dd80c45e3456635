"""`biasrecon model`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from node.errors import NodeError

app = typer.Typer()


@app.command("import")
def import_(
    checkpoint: Annotated[Path, typer.Argument(help="A DDS-style state dict, such as a .pt file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The safetensors file to write.")],
    scale: Annotated[
        float, typer.Option(min=1e-6, help="The magnitude of bright tissue in its training images.")
    ] = 1.0,
    head_width: Annotated[int, typer.Option(min=1, help="The channels of an attention head.")] = 64,
) -> None:
    """Convert a DDS-style checkpoint, without running any code in it."""
    from recon_core.files import file_sha256
    from recon_core.prior.adm_import import import_adm
    from recon_core.prior.files import save_model

    if output.exists():
        raise NodeError(f"{output} exists already")
    prior = import_adm(checkpoint, head_width, scale)
    output.parent.mkdir(parents=True, exist_ok=True)
    source = {"imported_from": checkpoint.name, "source_sha256": file_sha256(checkpoint)}
    save_model(prior, output, source)
    del prior
    show(output)


@app.command()
def show(model: Annotated[Path, typer.Argument(help="A model file.")]) -> None:
    """Print a model's hash, architecture and training, and the methods that can use it."""
    from recon_core.prior.catalog import methods_for
    from recon_core.prior.files import load_model
    from recon_core.runtime.device import choose_device

    loaded = load_model(model, choose_device("cpu"))
    facts = {
        "file": model,
        "sha256": loaded.sha256,
        "kind": loaded.kind,
        "methods": ", ".join(methods_for(loaded.kind)),
        "parameters": f"{sum(value.numel() for value in loaded.module.parameters()):,}",
        "architecture": json.dumps(loaded.module.architecture),
        "training": json.dumps(loaded.training),
    }
    for name, value in facts.items():
        print(f"{name:14}{value}")
