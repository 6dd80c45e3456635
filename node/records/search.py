"""Finding scans by an id, or choosing them by what is known of them."""

from dataclasses import dataclass
from datetime import date, datetime, time

from sqlalchemy import ColumnElement, Select, and_, exists, select, true, union
from sqlalchemy.orm import Session

from node.errors import NodeError
from node.records.states import State
from node.records.tables import Image, Reconstruction, Removal, Run, Scan, Series

NEED_A_PERSON = Scan.id.in_(
    union(*(select(Scan.id).where(mark == true()) for mark in (Scan.needs_person, Scan.is_flagged)))
)
"""A union, since SQLite would read every row for an OR."""


@dataclass(frozen=True)
class Filter:
    """Every field that is set must match. Days are in local time, and both ends count.

    A scan is also found under a patient or an order that it was sent under by mistake.
    """

    patient: str | None = None
    name: str | None = None
    accession: str | None = None
    study: str | None = None
    since: date | None = None
    until: date | None = None
    scanner: str | None = None
    protocol: str | None = None
    states: tuple[State, ...] = ()
    model: str | None = None
    outliers: bool = False
    needs_person: bool = False

    def conditions(self) -> list[ColumnElement[bool]]:
        parts = (Scan.scanner, self.scanner), (Scan.protocol, self.protocol)
        found = [column.icontains(value, autoescape=True) for column, value in parts if value]
        if present := self._of_patient(Scan):
            former = select(Series.scan_id).join(Removal).where(*self._of_patient(Removal))
            if self.patient is None and self.accession is None:  # No index finds parts of a name.
                found.append(and_(*present) | Scan.id.in_(former))
            else:
                found.append(Scan.id.in_(union(select(Scan.id).where(*present), former)))
        if self.study is not None:
            issued = select(Series.scan_id).where(Series.study_uid == self.study)
            found.append((Scan.study_uid == self.study) | Scan.id.in_(issued))
        if self.since:
            found.append(Scan.received_at >= datetime.combine(self.since, time.min))
        if self.until:
            found.append(Scan.received_at <= datetime.combine(self.until, time.max))
        if self.states:
            found.append(Scan.state.in_(self.states))
        if self.model:
            made_by = (
                (Reconstruction.method == self.model)
                | (Reconstruction.model_name == self.model)
                | Reconstruction.model_sha256.startswith(self.model.lower(), autoescape=True)
            )
            found.append(
                exists()
                .where(Run.scan_id == Scan.id, Reconstruction.run_id == Run.id, made_by)
                .correlate(Scan)
            )
        if self.needs_person:
            found.append(NEED_A_PERSON)
        if self.outliers:
            found.append(Scan.id.in_(select(Run.scan_id).where(Run.has_outlier)))
        return found

    def _of_patient(self, table: type[Scan | Removal]) -> list[ColumnElement[bool]]:
        exact = (table.patient_id, self.patient), (table.accession, self.accession)
        found = [column == value for column, value in exact if value is not None]
        words = (self.name or "").replace("^", " ").replace(",", " ").split()
        return found + [table.patient_name.icontains(word, autoescape=True) for word in words]

    def scans(self) -> Select[Scan]:
        """Newest first."""
        return select(Scan).where(*self.conditions()).order_by(Scan.received_at.desc(), Scan.id)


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
