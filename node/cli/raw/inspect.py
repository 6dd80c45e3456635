"""`biasrecon inspect`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

from adapters.scan import CheckedScan, Identity, Protocol, RefusedError, Scanner
from node import gate
from node.cli.raw import Group, NoiseFile, OptionalConfig, RawFile, opened_scan, settings_of
from node.identity.matching import DoubtError, check_header
from node.pipeline import describe_file
from node.records import tables
from node.settings.file import Settings
from node.settings.scanners import MARKS, rule_of
from node.text import printable

Lines = Iterator[tuple[str, str]]


def inspect(
    file: RawFile, noise: NoiseFile = None, group: Group = None, config: OptionalConfig = None
) -> None:
    """Say what a raw file holds and what the node would do with it. Exits with 1 if refused."""
    settings = settings_of(config)
    try:
        with opened_scan(file, settings, group, noise) as scan:
            _print(_header(scan.identity, scan.scanner, scan.protocol))
            _print(_contents(scan))
            _print(_outcome(scan, settings, config is not None))
    except RefusedError as error:
        with suppress(RefusedError):
            _print(_header(*describe_file(file, settings.limits)))
        _print(iter([("Outcome", f"refused and kept: {error}")]))
        raise


def _print(lines: Lines) -> None:
    for name, text in lines:
        print(f"{name:<12}{printable(text) or 'not given'}")


def _listed(**values: object) -> str:
    return ", ".join(f'{name} = "{value}"' for name, value in values.items() if value)


def _header(identity: Identity, scanner: Scanner, protocol: Protocol) -> Lines:
    yield "Patient", _listed(id=identity.patient_id, name=identity.patient_name)
    yield "Study", _listed(accession=identity.accession, date=identity.study_date)
    yield "Scanner", _listed(**{mark: getattr(scanner, mark) for mark in reversed(MARKS)})
    yield "Protocol", _listed(name=protocol.name, measurement=protocol.measurement_id)


def _contents(scan: CheckedScan) -> Lines:
    for line in scan.contents:
        yield "Series", line
    yield "Noise", scan.noise_source or "none; its level is estimated from the data"
    if scan.slice_count and scan.has_orientation:
        yield "FFT sign", str(scan.fft_sign)
    for note in scan.notes:
        yield "Note", note


def _outcome(scan: CheckedScan, settings: Settings, is_configured: bool) -> Lines:
    if not scan.slice_count:
        yield "Outcome", "a noise measurement: kept for later scans, with no image"
        return
    if rule_of(settings.scanners, settings.rules, scan.scanner, scan.protocol).skip:
        yield "Outcome", "skipped by a rule: kept, with no image"
        return
    found = gate.holds(settings, _as_row(scan, settings))
    if not is_configured:
        found = [hold for hold in found if hold.code != gate.Code.NO_DESTINATION]
    sent = "sent if the worklist has one order for it" if settings.worklist else "sent"
    yield "Outcome", f"reconstructed and {'held' if found else sent}"
    for hold in found:
        yield "Held", str(hold)


def _as_row(scan: CheckedScan, settings: Settings) -> tables.Scan:
    """The row that the node would have, as far as the file alone tells."""
    doubt = None
    try:
        check_header(scan.identity, has_worklist=settings.worklist is not None)
    except (DoubtError, RefusedError) as error:
        doubt = str(error)
    return tables.Scan(
        identity=tables.ScanIdentity(status="held" if doubt else "pending", reason=doubt),
        scanner_details=asdict(scan.scanner),
        has_orientation=scan.has_orientation,
        faults=[],
    )
