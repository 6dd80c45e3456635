"""A scan's record in words, as titled tables for the terminal and for the report."""

import json
from collections.abc import Iterator, Mapping

from node.records.outliers import MEASURES
from node.records.tables import Delivery, Event, Reconstruction, Removal, Run, Scan, Series
from node.text import TextTable, as_text, plural

_KEPT = {True: "; kept", False: "; not kept", None: ""}
_MAX_DETAIL = 200


def account(scan: Scan) -> Iterator[TextTable]:
    yield overview(scan)
    for run in scan.runs:
        yield run_section(run)
        yield from (reconstruction_section(run, row) for row in run.reconstructions)
    yield from closing_sections(scan)


def overview(scan: Scan) -> TextTable:
    identity = scan.identity
    raw = scan.raw_sha256 and f"{scan.raw_bytes:,} bytes, SHA-256 {scan.raw_sha256}"
    facts = {
        "State": scan.state,
        "Reason": scan.error,
        "Patient ID": scan.patient_id,
        "Patient name": scan.patient_name,
        "Identity from": identity and identity.source,
        "Worklist": identity.reason if identity and identity.status == "pending" else None,
        "Accession": scan.accession,
        "Study UID": scan.study_uid,
        "Scanner": scan.scanner,
        "Protocol": scan.protocol,
        "Received": f"{as_text(scan.received_at)} by {scan.source_kind} from {scan.source}",
        "Raw data": raw,
        "Raw removed": scan.raw_removed_at,
    }
    return _facts(f"Scan {scan.id}", facts)


def run_section(run: Run) -> TextTable:
    seconds = (run.finished_at - run.started_at).total_seconds()
    facts = {
        "Started": f"{as_text(run.started_at)}, took {seconds:.2f} s",
        "Software": run.software,
        "Settings": _pairs(run.settings),
    }
    section = _facts(f"Run {run.number}", facts)
    return TextTable(section.title, [*section.rows, *(("Note", note) for note in run.notes)])


def reconstruction_section(run: Run, row: Reconstruction) -> TextTable:
    fit, made = row.adaptation, row.provenance
    odd = ", ".join(MEASURES[name].title for name in row.outliers)
    delta = (
        f"{as_text(fit['delta'])} ({plural(fit['fpc_stop'], 'update')}{_KEPT[fit['delta_kept']]})"
    )
    gamma = (
        f"{as_text(row.gamma)} ({as_text(fit['gamma_factor'])} × its start after "
        f"{plural(fit['rpa_stop'], 'trial')}{_KEPT[fit['gamma_kept']]})"
    )
    factor = fit.get("noise_factor", 1)  # Records of 0.1.0 have none.
    facts = {
        "Outlier": odd and f"{odd}: unlike earlier scans of this scanner and protocol",
        "Model": row.model_name and f"{row.model_name}, SHA-256 {row.model_sha256}",
        "Made with": f"{made['device']}, {made['precision']}, torch {made['torch_version']}, "
        f"seed {made['seed']}",
        "Sampled": f"{row.sampling['fraction']:.1%} of k-space",
        "Noise level": row.noise_level,
        "Noise assumed": f"{as_text(factor)} × that level" if factor != 1 else None,
        "δ (delta)": delta if fit["delta"] else None,
        "γ (gamma)": None if row.gamma is None else gamma,
        "γ by step": as_text([step["gamma"] for step in fit["course"]]),
        "FPC loss": _span([step["fpc_loss"] for step in fit["course"]]),
        "RPA loss": _span([step["rpa_loss"] for step in fit["course"]]),
        "Held-out error": row.held_out_error,
        "Timings": ", ".join(f"{name} {seconds:.2f} s" for name, seconds in row.timings.items()),
    }
    label = f" ({row.label})" if row.label else ""
    return _facts(f"Run {run.number}, series {row.series_index + 1}{label}: {row.method}", facts)


def closing_sections(scan: Scan) -> Iterator[TextTable]:
    """The DICOM series with their deliveries, and the events."""
    yield from map(_series_section, scan.series)
    events = [(e.number, e.at, e.actor, e.kind, _detail(e)) for e in scan.events]
    yield TextTable("Events", events, ("No.", "Time", "By", "What", "Detail"))


def _series_section(series: Series) -> TextTable:
    facts = {
        "Series UID": series.uid,
        "Images": f"{series.image_count}, from run {series.run}, in {series.folder}",
        "De-identified for": series.deidentified_for,
        "Superseded": series.superseded_at,
    }
    section = _facts(f"DICOM series {series.number}: {series.description}", facts)
    deliveries = [(f"To {d.destination}", _delivery(d)) for d in series.deliveries]
    removals = [(f"Remove from {task.destination}", _removal(task)) for task in series.removals]
    return TextTable(section.title, [*section.rows, *deliveries, *removals])


def _removal(task: Removal) -> str:
    done = f"confirmed {as_text(task.confirmed_at)} by {task.confirmed_by}"
    state = done if task.confirmed_at else "open"
    return f"{state}; sent as {task.patient_name}, ID {task.patient_id}"


def _delivery(delivery: Delivery) -> str:
    stored = sum(image.state != "pending" for image in delivery.images)
    statuses = sorted({f"{image.status:04X}" for image in delivery.images if image.status})
    parts = [
        f"{delivery.state} {as_text(delivery.committed_at or delivery.delivered_at)}".strip(),
        f"{stored} of {len(delivery.images)} images stored",
        statuses and f"status {', '.join(statuses)}",
        delivery.error,
    ]
    return "; ".join(part for part in parts if part)


def _detail(event: Event) -> str:
    data = json.loads(event.data)
    if event.kind == "state":
        return f"{data['from']} → {data['to']}" + (f": {data['reason']}" if data["reason"] else "")
    detail = _pairs({name: value for name, value in data.items() if name != "files"})
    return detail if len(detail) <= _MAX_DETAIL else detail[:_MAX_DETAIL] + "…"


def _pairs(values: dict[str, object]) -> str:
    return ", ".join(
        f"{name}=({_pairs(value)})" if isinstance(value, dict) else f"{name}={as_text(value)}"
        for name, value in values.items()
        if value not in (None, "", [])
    )


def _span(losses: list[float | None]) -> str | None:
    known = [loss for loss in losses if loss is not None]
    return f"{as_text(known[0])} → {as_text(known[-1])}" if known else None


def _facts(title: str, facts: Mapping[str, object]) -> TextTable:
    return TextTable(title, [fact for fact in facts.items() if fact[1] not in (None, "")])
