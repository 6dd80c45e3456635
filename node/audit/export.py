"""A scan's rows as plain values: JSON for a program, or CSV for a spreadsheet."""

import csv
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TextIO

from sqlalchemy import Select
from sqlalchemy.orm import Session, selectinload

from node.records.columns import Base, Json
from node.records.search import Filter
from node.records.tables import Delivery, Reconstruction, Run, Scan, Series
from node.text import printable
from recon_core.files import csv_text

_EVERYTHING = (
    selectinload(Scan.identity),
    selectinload(Scan.events),
    selectinload(Scan.runs).selectinload(Run.reconstructions),
    selectinload(Scan.series).selectinload(Series.images),
    selectinload(Scan.series).selectinload(Series.removals),
    selectinload(Scan.series).selectinload(Series.deliveries).selectinload(Delivery.images),
)
_SCAN = (
    "id",
    "state",
    "error",
    "received_at",
    "patient_id",
    "patient_name",
    "accession",
    "study_uid",
    "scanner",
    "protocol",
    "source_kind",
    "source",
    "raw_sha256",
)
_RECONSTRUCTION = (
    "series_index",
    "label",
    "method",
    "model_name",
    "model_sha256",
    "noise_level",
    "delta_shift",
    "gamma",
    "held_out_error",
)
_MORE = (
    "run",
    "software",
    "seed",
    "device",
    "delta",
    "outliers",
    "seconds",
    "series_uids",
    "deliveries",
)


def write_json(session: Session, chosen: Filter, file: TextIO) -> None:
    """An array of whole records, one a line."""
    file.write("[")
    for index, scan in enumerate(whole_scans(session, chosen.scans())):
        file.write(("," if index else "") + "\n" + to_json(full_record(scan), indent=None))
    file.write("\n]\n")


def write_csv(session: Session, chosen: Filter, file: TextIO, for_terminal: bool = False) -> None:
    """One row for each reconstructed series, or one for a scan that has none."""
    writer = csv.DictWriter(file, [*_SCAN, *_RECONSTRUCTION, *_MORE])
    writer.writeheader()
    scans = chosen.scans().options(
        selectinload(Scan.runs).selectinload(Run.reconstructions),
        selectinload(Scan.series).selectinload(Series.deliveries),
    )
    for scan in session.scalars(scans.execution_options(yield_per=500)):
        for row in _rows(scan):
            cells = {name: as_cell(value) for name, value in row.items()}
            if for_terminal:
                cells |= {name: printable(v) for name, v in cells.items() if isinstance(v, str)}
            writer.writerow(cells)


def as_cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return csv_text(value) if isinstance(value, str) else value


def _rows(scan: Scan) -> Iterator[dict[str, object]]:
    common = {name: getattr(scan, name) for name in _SCAN}
    rows = [(run, row) for run in scan.runs for row in run.reconstructions]
    if not rows:
        yield common
    for run, row in rows:
        yield common | _reconstruction(scan, run, row)


def _reconstruction(scan: Scan, run: Run, row: Reconstruction) -> dict[str, object]:
    key = run.number, row.method, row.label
    issued = [series for series in scan.series if (series.run, series.method, series.label) == key]
    deliveries = [delivery for series in issued for delivery in series.deliveries]
    return {name: getattr(row, name) for name in _RECONSTRUCTION} | {
        "run": run.number,
        "software": run.software,
        "seed": row.provenance["seed"],
        "device": row.provenance["device"],
        "delta": " ".join(f"{gain:.4g}" for gain in row.adaptation["delta"]),
        "outliers": " ".join(row.outliers),
        "seconds": round(sum(row.timings.values()), 3),
        "series_uids": " ".join(series.uid for series in issued),
        "deliveries": "; ".join(f"{d.destination}: {d.state}" for d in deliveries),
    }


def whole_scans(session: Session, scans: Select[Scan]) -> Iterator[Scan]:
    """The scans with all their rows, in batches, so that memory stays flat."""
    return iter(session.scalars(scans.options(*_EVERYTHING).execution_options(yield_per=50)))


def summary(scan: Scan) -> Json:
    return _columns(
        scan, "worker_deaths", "is_reprocessed", "requested_method", "is_verified", "to_issue"
    )


def full_record(scan: Scan) -> Json:
    return summary(scan) | {
        "identity": scan.identity and _columns(scan.identity, "scan_id"),
        "runs": [
            _columns(run, "id", "scan_id")
            | {"reconstructions": [_columns(row, "id", "run_id") for row in run.reconstructions]}
            for run in scan.runs
        ],
        "series": [_series(series) for series in scan.series],
        "events": [
            _columns(event, "scan_id") | {"data": json.loads(event.data)} for event in scan.events
        ],
    }


def to_json(value: object, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, default=datetime.isoformat)


def _series(series: Series) -> Json:
    uids = {image.id: image.uid for image in series.images}
    return _columns(series, "id", "scan_id") | {
        "images": [_columns(image, "id", "series_id") for image in series.images],
        "deliveries": [
            _columns(delivery, "id", "series_id")
            | {
                "images": [
                    {"uid": uids[answer.image_id]} | _columns(answer, "delivery_id", "image_id")
                    for answer in delivery.images
                ]
            }
            for delivery in series.deliveries
        ],
        "removals": [_columns(task, "series_id") for task in series.removals],
    }


def _columns(row: Base, *left_out: str) -> dict[str, Any]:
    names = row.__table__.columns.keys()
    return {name: getattr(row, name) for name in names if name not in left_out}
