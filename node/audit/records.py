"""A scan's rows as plain values, for `audit list`, `show`, `export` and `report`."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Select
from sqlalchemy.orm import Session, selectinload

from node.audit.columns import Json, Table
from node.audit.delivery_tables import Delivery, Series
from node.audit.tables import Run, Scan

_EVERYTHING = (
    selectinload(Scan.identity),
    selectinload(Scan.events),
    selectinload(Scan.runs).selectinload(Run.reconstructions),
    selectinload(Scan.series).selectinload(Series.images),
    selectinload(Scan.series).selectinload(Series.deliveries).selectinload(Delivery.images),
)


def whole_scans(session: Session, scans: Select[Scan]) -> Iterator[Scan]:
    """The scans with all their rows, in batches, so that memory stays flat."""
    return iter(session.scalars(scans.options(*_EVERYTHING).execution_options(yield_per=50)))


def summary(scan: Scan) -> Json:
    return _columns(scan, "worker_deaths", "is_reprocessed", "requested_method")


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
    }


def _columns(row: Table, *left_out: str) -> dict[str, Any]:
    names = row.__table__.columns.keys()
    return {name: getattr(row, name) for name in names if name not in left_out}
