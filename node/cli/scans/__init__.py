"""What the commands on scans share: their operator, and the options that choose scans."""

import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from node.actions.guards import Operator
from node.cli.options import actor
from node.records.database import Database
from node.records.search import Filter
from node.records.states import State
from node.settings.file import load_settings


def operator_for(config: Path, by: str | None) -> Operator:
    settings = load_settings(config)
    return Operator(settings, Database(settings), actor(by))


def _option(meaning: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel="Filters", **more)


def _day(meaning: str) -> Any:
    return _option(meaning, formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD")


def _filter(
    patient: Annotated[str | None, _option("The patient ID, exactly.")] = None,
    name: Annotated[str | None, _option("Parts of the patient's name.")] = None,
    accession: Annotated[str | None, _option("The accession number, exactly.")] = None,
    study: Annotated[str | None, _option("The study's UID.")] = None,
    date: Annotated[datetime | None, _day("Received on this day.")] = None,
    since: Annotated[datetime | None, _day("Received on this day or later.")] = None,
    until: Annotated[datetime | None, _day("Received on this day or earlier.")] = None,
    scanner: Annotated[str | None, _option("Part of the scanner's name.")] = None,
    protocol: Annotated[str | None, _option("Part of the protocol's name.")] = None,
    state: Annotated[
        list[State] | None, _option(", ".join(State) + ". May be repeated.", metavar="STATE")
    ] = None,
    model: Annotated[str | None, _option("A method, or a model's name or hash.")] = None,
    outliers: Annotated[
        bool, _option("Only scans with a series that stands out.", "--outliers")
    ] = False,
    needs_person: Annotated[
        bool, _option("Only scans that are held or not yet acknowledged.", "--needs-person")
    ] = False,
) -> Filter:
    if date and (since or until):
        raise typer.BadParameter("give --date, or --since and --until")
    first, last = (day.date() if day else None for day in (date or since, date or until))
    states = tuple(state or ())
    return Filter(
        patient,
        name,
        accession,
        study,
        first,
        last,
        scanner,
        protocol,
        states,
        model,
        outliers,
        needs_person,
    )


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options above in place of its first parameter, a `Filter`."""
    options = inspect.signature(_filter).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def wrapper(**values: Any) -> None:
        command(_filter(**{name: values.pop(name) for name in options}), **values)

    parameters = [*own, *options.values()]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
