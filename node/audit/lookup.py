"""Finding scans by what an operator has in hand."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from node.audit.delivery_tables import Image, Series
from node.audit.tables import Scan
from node.errors import NodeError


def find_scans(session: Session, key: str) -> list[Scan]:
    """The scans behind a scan's id or its last part, or the UID of a study, series or image."""
    key = key.strip()
    series = select(Series.scan_id)
    for condition in (
        Scan.id == key,
        Scan.id.in_(series.join(Image).where(Image.uid == key)),
        Scan.id.in_(series.where(Series.uid == key)),
        (Scan.study_uid == key) | Scan.id.in_(series.where(Series.study_uid == key)),
        Scan.id.in_(select(Scan.id).where(Scan.id.endswith(f"-{key}", autoescape=True))),
    ):
        scans = session.scalars(select(Scan).where(condition).order_by(Scan.received_at))
        if key and (found := list(scans)):
            return found
    raise NodeError(f"no scan, study, series or image has the id {key!r}")


def find_scan(session: Session, key: str) -> Scan:
    """The one scan behind `key`."""
    scans = find_scans(session, key)
    if len(scans) > 1:
        raise NodeError(f"{key} names several scans: {', '.join(scan.id for scan in scans)}")
    return scans[0]
