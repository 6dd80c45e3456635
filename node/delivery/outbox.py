"""Issues a scan's DICOM files in three steps, so that the slow one needs no database."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from sqlalchemy import func, insert, literal, select
from sqlalchemy.orm import Session

from adapters.dicom.images import FIRST_SERIES_NUMBER, SeriesFacts
from adapters.dicom.series import WrittenSeries, write_series
from adapters.scan import Identity
from node.delivery.privacy import may_show_face, pseudonym_key
from node.errors import DamagedError
from node.gate import BY_RULE, Code
from node.identity.settling import identity_row, settled_identity
from node.records.columns import Json, now
from node.records.deliveries import current_series
from node.records.events import record
from node.records.images import load_images, outbox_folder
from node.records.tables import Delivery, Image, ImageDelivery, Reconstruction, Scan, Series
from node.settings.delivery import Destination, rule_for
from node.settings.file import Settings
from recon_core.files import sync


@dataclass(frozen=True)
class IssuePlan:
    """What a scan lacks.

    Attributes:
        copies: The pseudonym key of each copy to write, by its destination. None for the clinical.
        scales: Those of the protocol's first series in the study, by their labels.
        faults: Why destinations that were asked for are left out.
    """

    scan_id: str
    run: int
    revision: int
    identity: Identity
    frame_uid: str
    first_number: int
    destinations: Sequence[Destination]
    copies: Mapping[str | None, bytes | None]
    reconstructions: Sequence[Reconstruction]
    scales: Mapping[str, float | None]
    faults: Sequence[Json]


@dataclass(frozen=True)
class Issued:
    written: WrittenSeries
    facts: SeriesFacts
    folder: Path
    copy: str | None


def plan(session: Session, settings: Settings, scan: Scan) -> IssuePlan:
    """What the destinations in `scan.to_issue` lack."""
    row, existing = identity_row(scan), current_series(scan)
    written = {series.deidentified_for for series in existing}
    destinations, copies, faults = [], {}, []
    for name in _names(settings, scan):
        if (entry := settings.destination(name)) is None:
            faults.append(fault(Code.DESTINATION_CHANGED, "unknown until the node restarts", name))
            continue
        try:
            if (copy := entry.copy_name) not in written:
                copies[copy] = pseudonym_key(session, settings.data_dir, copy) if copy else None
            destinations.append(entry)
        except DamagedError as error:
            faults.append(fault(Code.PSEUDONYM_KEY, str(error), name))
    return IssuePlan(
        scan.id,
        scan.run,
        row.revision,
        settled_identity(row),
        row.frame_uid,
        min((series.number for series in existing), default=_next_number(session, row.study_uid)),
        destinations,
        copies,
        scan.last_run.reconstructions if scan.last_run else [],
        _earlier_scales(session, scan, row.study_uid),
        faults,
    )


def fault(code: Code, detail: str, destination: str | None = None) -> Json:
    """An entry of `Scan.faults`."""
    return {"code": code, "detail": detail, "destination": destination}


def _names(settings: Settings, scan: Scan) -> list[str]:
    names = set(scan.to_issue)
    if BY_RULE in names:
        chosen = rule_for(settings.rules, scan.scanner, scan.protocol).destinations
        names.update(chosen or (entry.name for entry in settings.destinations))
    return sorted(names - {BY_RULE})


def _next_number(session: Session, study_uid: str) -> int:
    """After the series that were sent into the study, and its scans' de-identified copies."""
    highest = select(func.max(Series.number))
    sent = highest.where(Series.study_uid == study_uid)
    copied = highest.join(Scan).where(Scan.study_uid == study_uid, Series.superseded_at.is_(None))
    return max(session.scalar(query) or FIRST_SERIES_NUMBER - 1 for query in (sent, copied)) + 1


def _earlier_scales(session: Session, scan: Scan, study_uid: str) -> dict[str, float | None]:
    """One scale for a protocol within an exam lets the PACS subtract its scans."""
    earlier = (
        select(Series.label, Series.scale)
        .join(Scan)
        .where(Scan.study_uid == study_uid, Scan.protocol == scan.protocol)
        .where(Series.scale.is_not(None), Series.superseded_at.is_(None))
    )
    return dict(session.execute(earlier.order_by(Series.id.desc())).all())


def write_files(data_dir: Path, plan: IssuePlan) -> list[Issued]:
    """Write the planned copies, and wait until they are on the disk. Raises DamagedError."""
    if not plan.copies:
        return []
    outbox, numbers, issued = outbox_folder(data_dir, plan.scan_id), count(plan.first_number), []
    for row in plan.reconstructions:
        images, number = load_images(data_dir, row), next(numbers)
        images = images.on_scale(plan.scales.get(row.label))
        for copy, key in plan.copies.items():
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
        raise DamagedError("none is on record")
    paths = [data_dir / one.folder / file.name for one in issued for file in one.written.files]
    folders = {path.parent for path in paths} | {outbox, outbox.parent, data_dir}
    with ThreadPoolExecutor(16) as pool:  # Syncs that wait together share one journal commit.
        list(pool.map(sync, [*paths, *folders]))
    return issued


def enter(session: Session, scan: Scan, plan: IssuePlan, issued: Sequence[Issued]) -> None:
    """Record the new files, and queue each series for each destination that lacks it."""
    served_now = {entry.name for entry in plan.destinations}
    faults = [old for old in scan.faults if old["destination"] not in served_now]
    scan.to_issue, scan.faults = [], faults + [new for new in plan.faults if new not in faults]
    for one in issued:
        _enter_series(session, scan, plan, one)
    for series in current_series(scan):
        served = {d.destination for d in series.deliveries if d.state != "cancelled"}
        for entry in plan.destinations:
            if entry.name not in served and entry.copy_name == series.deidentified_for:
                _enter_delivery(session, series, entry.name)


def _enter_series(session: Session, scan: Scan, plan: IssuePlan, issued: Issued) -> None:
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
        scale=None if issued.facts.unit else issued.facts.scale,
        ai_doubt=issued.facts.ai_doubt or None,
        may_show_face=may_show_face(issued.facts),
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
