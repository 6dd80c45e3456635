"""`biasrecon scan`: an operator's actions."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from node.actions import scans as actions
from node.actions.guards import Operator
from node.cli.options import By, Config, ScanId
from node.cli.scans import operator_for, with_filters
from node.cli.scans.assign import assign, confirm_removal, removals
from node.errors import DatabaseError, NodeError
from node.gate import Action
from node.records.search import Filter
from node.records.states import State
from node.records.tables import Scan
from node.text import plural, printable
from recon_core.types import Method

ScanIds = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="Scans' ids, or their last parts.")
]
Reason = Annotated[str | None, typer.Option(help="Why, for the audit.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print the scans that are chosen.")]
Restored = Annotated[
    bool, typer.Option("--restored", help="Let the filter choose scans from before a restore.")
]

app = typer.Typer()
app.command()(assign)
app.command()(removals)
app.command()(confirm_removal)


@app.command()
@with_filters
def retry(
    chosen: Filter,
    config: Config,
    ids: ScanIds = None,
    restored: Restored = False,
    dry_run: DryRun = False,
    by: By = None,
) -> None:
    """Let held, failed, rejected or cancelled scans go on, under today's settings."""
    operator = operator_for(config, by)
    _act(actions.retry, operator, _choose(operator, Action.RETRY, ids, chosen, dry_run, restored))


@app.command()
def reprocess(
    scan_id: ScanId,
    config: Config,
    method: Annotated[Method | None, typer.Option(help="Default: as configured.")] = None,
    by: By = None,
) -> None:
    """Reconstruct a scan again, as new series."""
    _act(partial(actions.reprocess, method=method), operator_for(config, by), [scan_id])


@app.command()
@with_filters
def resend(
    chosen: Filter,
    config: Config,
    ids: ScanIds = None,
    destination: Annotated[str | None, typer.Option(help="Default: all of the scan's.")] = None,
    restored: Restored = False,
    dry_run: DryRun = False,
    by: By = None,
) -> None:
    """Send scans' stored files again, under the same UIDs."""
    operator = operator_for(config, by)
    keys = _choose(operator, Action.RESEND, ids, chosen, dry_run, restored)
    _act(partial(actions.resend, destination=destination), operator, keys)


@app.command()
def release(scan_id: ScanId, config: Config, by: By = None) -> None:
    """Send an AI series that stayed on the node because the data cannot carry it."""
    _act(actions.release, operator_for(config, by), [scan_id])


@app.command()
@with_filters
def cancel(
    chosen: Filter,
    config: Config,
    ids: ScanIds = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    by: By = None,
) -> None:
    """Stop all work on scans. Their raw data is kept."""
    operator = operator_for(config, by)
    keys = _choose(operator, Action.CANCEL, ids, chosen, dry_run)
    _act(partial(actions.cancel, reason=reason), operator, keys)


@app.command()
@with_filters
def acknowledge(
    chosen: Filter,
    config: Config,
    ids: ScanIds = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    by: By = None,
) -> None:
    """Accept that scans gave no images, stood out, or have series that stay on the node."""
    operator = operator_for(config, by)
    keys = _choose(operator, Action.ACKNOWLEDGE, ids, chosen, dry_run)
    _act(partial(actions.acknowledge, reason=reason), operator, keys)


@app.command()
def discard(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The stopped scans.")],
    config: Config,
    reason: Reason = None,
    by: By = None,
) -> None:
    """Remove stopped scans' raw data for good. Their records stay."""
    _act(partial(actions.discard, reason=reason), operator_for(config, by), ids)


def _choose(
    operator: Operator,
    action: Action,
    ids: list[str] | None,
    chosen: Filter,
    dry_run: bool,
    restored: bool = False,
) -> list[str]:
    if bool(ids) == bool(chosen.conditions()):
        raise typer.BadParameter("give either the ids of scans or a filter")
    keys = list(dict.fromkeys(ids or ()))
    if not ids:
        keys, left_out = operator.choose(chosen, action, restored)
        if left_out:
            warning = f"left out {plural(len(left_out), 'scan')} from before a restore"
            print(f"warning: {warning}; check each patient, then add --restored", file=sys.stderr)
    if not keys:
        print(f"No scan to {action} matches.")
    if dry_run:
        for key in keys:
            print(printable(key))
        raise typer.Exit
    return keys


def _act(action: Callable[[Operator, str], Scan], operator: Operator, keys: list[str]) -> None:
    """A scan that is refused, or still held, stops no other."""
    errors = []
    for key in keys:
        try:
            scan = action(operator, key)
        except DatabaseError:
            raise
        except NodeError as error:
            errors.append(str(error))
            continue
        if scan.state == State.HELD:
            errors.append(f"scan {scan.id} is still held: {scan.error}")
        else:
            print(f"scan {scan.id} is {scan.state}")
    if len(keys) == len(errors) == 1:
        raise NodeError(errors[0])
    if errors:
        print(*map(printable, errors), sep="\n")
        raise NodeError(f"{len(errors)} of {plural(len(keys), 'scan')} did not go on")
