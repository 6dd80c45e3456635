"""The tables: scans, their runs, identities, DICOM files and deliveries, and the events."""

import hashlib
import json
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import BigInteger, Enum, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship, validates

from node.records.columns import Base, Json, Key, now, storable
from node.records.states import DELIVERY_MOVES, IDENTITY_MOVES, DeliveryState, IdentityState, State

_STATE = Enum(State, native_enum=False, length=16, values_callable=lambda s: list(map(str, s)))


def _checked_move(moves: Mapping[Any, Collection[str]], old: str | None, new: str) -> str:
    if old not in (None, new) and new not in moves[old]:
        raise ValueError(f"there is no move from {old} to {new}")
    return new


class Scan(Base):
    """One measurement, from its first byte on. Change `state` through `events.move` alone."""

    __tablename__ = "scans"
    __table_args__ = (Index(None, "state", "received_at"), Index(None, "scanner", "received_at"))

    id: Mapped[Key] = mapped_column(primary_key=True)
    state: Mapped[State] = mapped_column(_STATE, default=State.RECEIVING)
    previous_state: Mapped[State | None] = mapped_column(_STATE)
    error: Mapped[str | None]
    received_at: Mapped[datetime] = mapped_column(default=now, index=True)
    updated_at: Mapped[datetime] = mapped_column(default=now)

    source_kind: Mapped[str] = mapped_column(default="listener")
    source: Mapped[str] = mapped_column(default="")
    raw_sha256: Mapped[Key | None] = mapped_column(index=True)
    raw_bytes: Mapped[int | None] = mapped_column(BigInteger)
    raw_removed_at: Mapped[datetime | None]
    content_sha256: Mapped[Key | None] = mapped_column(index=True)
    duplicate_of: Mapped[Key | None] = mapped_column(ForeignKey("scans.id"))

    scanner: Mapped[str] = mapped_column(default="", index=True)
    scanner_details: Mapped[Json | None]
    protocol: Mapped[str] = mapped_column(default="", index=True)
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    patient_name: Mapped[str] = mapped_column(default="")
    accession: Mapped[str] = mapped_column(default="", index=True)
    study_uid: Mapped[str] = mapped_column(default="", index=True)
    has_orientation: Mapped[bool] = mapped_column(default=True)
    fft_sign: Mapped[int | None]

    run: Mapped[int] = mapped_column(default=0)
    """The number of the last reconstruction that finished, from 1."""
    is_rebuilt: Mapped[bool] = mapped_column(default=False)
    """It had been reconstructed before, by a node whose records of that are lost."""
    is_reprocessed: Mapped[bool] = mapped_column(default=False)
    requested_method: Mapped[str | None]
    worker_deaths: Mapped[int] = mapped_column(default=0)

    needs_person: Mapped[bool] = mapped_column(default=False, index=True)
    """It is held, or gave no images and nobody has acknowledged that."""
    is_flagged: Mapped[bool] = mapped_column(default=False, index=True)
    """Its last run stood out from earlier ones, and nobody has acknowledged that."""
    is_unconfirmed: Mapped[bool] = mapped_column(default=False)
    """A restore or a rebuild may have lost an operator's decision about it."""
    is_verified: Mapped[bool] = mapped_column(default=False)
    """It was released under settings, perhaps newer than the node's, that verify its scanner."""
    ai_released_run: Mapped[int | None]
    """The run whose doubtful AI series a person has released."""
    to_issue: Mapped[list[str]] = mapped_column(default=list)
    """The destinations for which files have yet to be made and queued."""
    faults: Mapped[list[Json]] = mapped_column(default=list)
    """What kept files from being made: a `code`, a `detail` and perhaps a `destination`."""

    runs: Mapped[list["Run"]] = relationship(back_populates="scan", order_by="Run.number")
    identity: Mapped["ScanIdentity | None"] = relationship()
    series: Mapped[list["Series"]] = relationship(back_populates="scan", order_by="Series.id")
    events: Mapped[list["Event"]] = relationship(
        primaryjoin="Scan.id == foreign(Event.scan_id)", order_by="Event.number", viewonly=True
    )

    UNFILED: ClassVar[dict[str, str]] = dict.fromkeys(
        ["patient_id", "patient_name", "accession", "study_uid", "scanner", "protocol"], ""
    )

    @property
    def last_run(self) -> "Run | None":
        """The last reconstruction that finished. An attempt that failed leaves it in place."""
        return next((run for run in self.runs if run.number == self.run), None)

    @property
    def has_images(self) -> bool:
        return bool(self.last_run and self.last_run.reconstructions)

    @property
    def version(self) -> str:
        """Changes with all that an operator's decision about the scan rests on."""
        whose = self.identity and (self.identity.status, self.identity.revision)
        seen = [self.state, self.updated_at, self.error, self.run, whose, self.to_issue]
        seen += [self.needs_person, self.is_flagged, self.is_unconfirmed, self.raw_removed_at]
        return hashlib.sha256(json.dumps(seen, default=str).encode()).hexdigest()[:16]

    def filing(self) -> dict[str, str]:
        """What the scan is listed under. Each change of it becomes a `filed` event."""
        return {name: storable(getattr(self, name) or "") for name in self.UNFILED}


class Run(Base):
    """One finished reconstruction of a scan, with all that is needed to repeat it."""

    __tablename__ = "runs"
    __table_args__ = (UniqueConstraint("scan_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    scan_id: Mapped[Key] = mapped_column(ForeignKey("scans.id"))
    number: Mapped[int]
    started_at: Mapped[datetime]
    finished_at: Mapped[datetime] = mapped_column(index=True)
    software: Mapped[str]
    settings: Mapped[Json]
    notes: Mapped[list[str]]
    has_outlier: Mapped[bool] = mapped_column(index=True)

    scan: Mapped[Scan] = relationship(back_populates="runs")
    reconstructions: Mapped[list["Reconstruction"]] = relationship(
        back_populates="run", order_by="Reconstruction.id"
    )


class Reconstruction(Base):
    """What one method made of one series in one run."""

    __tablename__ = "reconstructions"
    __table_args__ = (
        Index(None, "model_sha256", "run_id"),
        # A search by model reads this alone, and none of the wide rows.
        Index(None, "run_id", "method", "model_name", "model_sha256"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    series_index: Mapped[int]
    label: Mapped[str]
    method: Mapped[str]
    model_name: Mapped[str | None]
    model_sha256: Mapped[Key | None]
    provenance: Mapped[Json]
    noise_level: Mapped[float | None]
    delta_shift: Mapped[float | None]
    """The root mean square of δ − 1."""
    gamma: Mapped[float | None]
    held_out_error: Mapped[float | None]
    outliers: Mapped[list[str]]
    """Those of the four columns above that stood out from the scans before this one."""
    adaptation: Mapped[Json]
    timings: Mapped[Json]
    sampling: Mapped[Json]
    file: Mapped[str]
    """The patient-free images, relative to `data_dir`."""
    file_sha256: Mapped[Key]
    pixels_sha256: Mapped[Key]

    run: Mapped[Run] = relationship(back_populates="reconstructions")


class Removal(Base):
    """A task: one destination may show one series under the identity that it had before."""

    __tablename__ = "removals"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    destination: Mapped[str]
    patient_id: Mapped[str]
    patient_name: Mapped[str]
    accession: Mapped[str]
    opened_at: Mapped[datetime] = mapped_column(default=now)
    note_sent_at: Mapped[datetime | None]
    """When the destination stored a rejection note."""
    note_error: Mapped[str | None]
    confirmed_at: Mapped[datetime | None]
    """The task is open until then."""
    confirmed_by: Mapped[str | None]

    series: Mapped["Series"] = relationship(back_populates="removals")


class Event(Base):
    """One link of the chain. `data` is the very JSON text that was hashed."""

    __tablename__ = "events"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    at: Mapped[datetime]
    scan_id: Mapped[Key | None] = mapped_column(index=True)
    kind: Mapped[str]
    actor: Mapped[str]
    data: Mapped[str]
    hash: Mapped[Key]


class User(Base):
    """An account of the console."""

    __tablename__ = "users"

    name: Mapped[Key] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str]
    is_disabled: Mapped[bool] = mapped_column(default=False)
    revision: Mapped[int] = mapped_column(default=0)
    """Counts its changes. A login holds only for the revision under which it began."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class Owner(Base):
    """The one node whose spool the rows describe."""

    __tablename__ = "owner"

    node_id: Mapped[Key] = mapped_column(primary_key=True)


class ScanIdentity(Base):
    """Whose scan it is, and who said so."""

    __tablename__ = "identities"

    scan_id: Mapped[Key] = mapped_column(ForeignKey("scans.id"), primary_key=True)
    status: Mapped[str] = mapped_column(default=IdentityState.PENDING, index=True)
    reason: Mapped[str | None]
    source: Mapped[str | None]
    """header, worklist or operator."""
    revision: Mapped[int] = mapped_column(default=0)
    header: Mapped[Json]
    identity: Mapped[Json | None]
    candidates: Mapped[list[Json]] = mapped_column(default=list)
    covers_exam: Mapped[bool] = mapped_column(default=False)
    """The operator spoke of the whole exam, its later scans included."""
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    patient_key: Mapped[Key] = mapped_column(default="", index=True)
    header_key: Mapped[Key] = mapped_column(default="", index=True)
    """The settled patient ID and the header's, each without case."""
    exam_key: Mapped[Key] = mapped_column(default="", index=True)
    study_uid: Mapped[str] = mapped_column(default="", index=True)
    frame_uid: Mapped[str] = mapped_column(default="", index=True)
    updated_at: Mapped[datetime] = mapped_column(default=now)

    @validates("status")
    def _move(self, _: str, status: str) -> str:
        return _checked_move(IDENTITY_MOVES, self.status, status)


class Series(Base):
    """One DICOM series in the outbox."""

    __tablename__ = "series"

    id: Mapped[int] = mapped_column(primary_key=True)
    scan_id: Mapped[Key] = mapped_column(ForeignKey("scans.id"), index=True)
    run: Mapped[int]
    revision: Mapped[int]
    uid: Mapped[Key] = mapped_column(unique=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    number: Mapped[int]
    description: Mapped[str]
    method: Mapped[str]
    label: Mapped[str]
    folder: Mapped[str]
    """Relative to `data_dir`."""
    image_count: Mapped[int]
    deidentified_for: Mapped[str | None]
    may_show_face: Mapped[bool] = mapped_column(default=False)
    scale: Mapped[float | None]
    """Stored values per unit of magnitude. None for a series with a unit of its own."""
    ai_doubt: Mapped[str | None]
    """Why the data cannot carry this AI series."""
    superseded_at: Mapped[datetime | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

    scan: Mapped["Scan"] = relationship(back_populates="series")
    images: Mapped[list["Image"]] = relationship(back_populates="series", order_by="Image.number")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="series", order_by="Delivery.id"
    )
    removals: Mapped[list["Removal"]] = relationship(back_populates="series", order_by="Removal.id")


class Image(Base):
    """One DICOM file."""

    __tablename__ = "images"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    number: Mapped[int]
    uid: Mapped[Key] = mapped_column(unique=True)
    file: Mapped[str]
    sha256: Mapped[Key]

    series: Mapped[Series] = relationship(back_populates="images")


class Delivery(Base):
    """One series on its way to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index(None, "destination", "state", "next_attempt_at"),
        Index(None, "state", "destination"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING)
    queued_at: Mapped[datetime | None] = mapped_column(default=now)
    attempts: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    """Answers in a row with a general failure status."""
    failing_since: Mapped[datetime | None]
    no_room_since: Mapped[datetime | None]
    next_attempt_at: Mapped[datetime | None]
    """When to send a pending series, or to ask for the commitment of a delivered one."""
    error: Mapped[str | None]
    transaction_uid: Mapped[Key | None] = mapped_column(index=True)
    """The root of the commitment requests' UIDs, which end in the request's number."""
    commit_requests: Mapped[int] = mapped_column(default=0)
    delivered_at: Mapped[datetime | None]
    committed_at: Mapped[datetime | None]

    series: Mapped[Series] = relationship(back_populates="deliveries")
    images: Mapped[list["ImageDelivery"]] = relationship(order_by="ImageDelivery.image_id")

    @validates("state")
    def _move(self, _: str, state: str) -> str:
        return _checked_move(DELIVERY_MOVES, self.state, state)


class ImageDelivery(Base):
    """What a destination answered for one image."""

    __tablename__ = "image_deliveries"

    delivery_id: Mapped[int] = mapped_column(ForeignKey("deliveries.id"), primary_key=True)
    image_id: Mapped[int] = mapped_column(ForeignKey("images.id"), primary_key=True)
    state: Mapped[str] = mapped_column(default="pending")
    """pending, stored or committed."""
    status: Mapped[int | None]
    detail: Mapped[str | None]
    updated_at: Mapped[datetime | None]

    image: Mapped[Image] = relationship()
