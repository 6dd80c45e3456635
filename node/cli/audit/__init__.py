"""`biasrecon audit`. Only `replay` loads torch, and only `report` and `drift` load matplotlib."""

import typer

from node.cli.audit import pages, proofs, queries

app = typer.Typer()
app.command("list")(queries.list_scans)
app.command()(queries.show)
app.command()(queries.export)
app.command()(pages.report)
app.command()(pages.drift)
app.command()(proofs.verify)
app.command()(proofs.replay)
