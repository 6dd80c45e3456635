"""Issues a scan's DICOM files in three steps, so that the slow one needs no database."""

import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from sqlalchemy import func, insert, literal, select
from sqlalchemy.orm import Session

from adapters.dicom.images import FIRST_SERIES_NUMBER, SeriesFacts, load_all
from adapters.dicom.series import WrittenSeries, write_series
from adapters.durable import sync, write_durably
from adapters.scan import Identity, RefusedError
from node.identity.settling import identity_row, settled_identity
from node.records.columns import now
from node.records.deliveries import current_series
from node.records.events import record
from node.records.folders import images_folder, key_file, outbox_folder
from node.records.tables import Delivery, Image, ImageDelivery, Scan, Series
from node.settings.delivery import Destination, rule_for
from node.settings.file import Settings

_KEY_BYTES = 32


@dataclass(frozen=True)
class Plan:
    """What a scan lacks.

    Attributes:
        copies: The copies to write: None for the clinical one, or a de-identified destination.
    """

    scan_id: str
    run: int
    revision: int
    identity: Identity
    frame_uid: str
    first_number: int
    destinations: Sequence[Destination]
    copies: set[str | None]


@dataclass(frozen=True)
class Issued:
    written: WrittenSeries
    facts: SeriesFacts
    folder: Path
    copy: str | None


def route(settings: Settings, scan: Scan) -> list[Destination]:
    names = rule_for(settings.rules, scan.scanner, scan.protocol).destinations
    return [entry for entry in settings.destinations if names is None or entry.name in names]


def plan(session: Session, scan: Scan, destinations: Sequence[Destination]) -> Plan:
    row, existing = identity_row(scan), current_series(scan)
    in_study = select(func.max(Series.number)).join(Scan).where(Scan.study_uid == row.study_uid)
    unused = (session.scalar(in_study) or FIRST_SERIES_NUMBER - 1) + 1
    return Plan(
        scan.id,
        scan.run,
        row.revision,
        settled_identity(row),
        row.frame_uid,
        min((series.number for series in existing), default=unused),
        destinations,
        {entry.copy_name for entry in destinations}
        - {series.deidentified_for for series in existing},
    )


def write_files(data_dir: Path, plan: Plan) -> list[Issued]:
    """Write the planned copies, and wait until they are on the disk."""
    if not plan.copies:
        return []
    keys = {copy: _pseudonym_key(data_dir, copy) if copy else None for copy in plan.copies}
    outbox, numbers, issued = outbox_folder(data_dir, plan.scan_id), count(plan.first_number), []
    for images in load_all(images_folder(data_dir, plan.scan_id, plan.run)):
        number = next(numbers)
        for copy, key in keys.items():
            name = "-".join(filter(None, [f"{plan.run}.{plan.revision}", images.name, copy]))
            written = write_series(
                images,
                plan.identity,
                outbox / name,
                source=f"{plan.scan_id} {name}",
                frame_uid=plan.frame_uid if images.facts.has_orientation else "",
                number=number,
                pseudonym_key=key,
            )
            issued.append(
                Issued(written, images.facts, (outbox / name).relative_to(data_dir), copy)
            )
    if not issued:
        raise RefusedError("its images are missing")
    paths = [data_dir / one.folder / file.name for one in issued for file in one.written.files]
    folders = {path.parent for path in paths} | {outbox, outbox.parent, data_dir}
    with ThreadPoolExecutor(16) as pool:  # Syncs that wait together share one journal commit.
        list(pool.map(sync, [*paths, *folders]))
    return issued


def enter(session: Session, scan: Scan, plan: Plan, issued: Sequence[Issued]) -> None:
    """Record the new files, and queue each series for each destination that lacks it."""
    for one in issued:
        _enter_series(session, scan, plan, one)
    for series in current_series(scan):
        served = {d.destination for d in series.deliveries if d.state != "cancelled"}
        for entry in plan.destinations:
            if entry.name not in served and entry.copy_name == series.deidentified_for:
                _enter_delivery(session, series, entry.name)


def _enter_series(session: Session, scan: Scan, plan: Plan, issued: Issued) -> None:
    written = issued.written
    series = Series(
        run=plan.run,
        revision=plan.revision,
        uid=written.uid,
        study_uid=written.study_uid,
        number=written.number,
        description=written.description,
        method=issued.facts.provenance.method,
        label=issued.facts.label,
        folder=issued.folder.as_posix(),
        image_count=len(written.files),
        deidentified_for=issued.copy,
        deliveries=[],
    )
    scan.series.append(series)
    session.flush()
    rows = [
        {"series_id": series.id, "number": n, "uid": f.uid, "file": f.name, "sha256": f.sha256}
        for n, f in enumerate(written.files, 1)
    ]
    session.execute(insert(Image), rows)
    files = {file.uid: file.sha256 for file in written.files}
    record(session, scan.id, "issued", {"series_uid": written.uid, "files": files})


def _enter_delivery(session: Session, series: Series, destination: str) -> None:
    delivery = Delivery(destination=destination, next_attempt_at=now())
    series.deliveries.append(delivery)
    session.flush()
    images = select(literal(delivery.id), Image.id).where(Image.series_id == series.id)
    session.execute(insert(ImageDelivery).from_select(["delivery_id", "image_id"], images))


def _pseudonym_key(data_dir: Path, destination: str) -> bytes:
    path = key_file(data_dir, destination)
    if not path.exists():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_durably(path, secrets.token_bytes(_KEY_BYTES))
    if len(key := path.read_bytes()) < _KEY_BYTES:
        raise RefusedError(f"the pseudonym key {path} is damaged")
    return key
