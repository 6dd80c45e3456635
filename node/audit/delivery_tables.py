"""The tables of identities, issued DICOM files and their deliveries."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from node.audit.columns import Json, Key, Table, now

if TYPE_CHECKING:
    from node.audit.tables import Scan


class ScanIdentity(Table):
    """Whose scan it is, and who said so."""

    __tablename__ = "identities"

    scan_id: Mapped[Key] = mapped_column(ForeignKey("scans.id"), primary_key=True)
    status: Mapped[str] = mapped_column(default="pending", index=True)
    """pending, settled or held."""
    reason: Mapped[str | None]
    source: Mapped[str | None]
    """header, worklist or operator."""
    revision: Mapped[int] = mapped_column(default=0)
    header: Mapped[Json]
    identity: Mapped[Json | None]
    candidates: Mapped[list[Json]] = mapped_column(default=list)
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    exam_key: Mapped[Key] = mapped_column(default="", index=True)
    study_uid: Mapped[str] = mapped_column(default="", index=True)
    frame_uid: Mapped[str] = mapped_column(default="", index=True)
    updated_at: Mapped[datetime] = mapped_column(default=now)


class Series(Table):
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
    superseded_at: Mapped[datetime | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

    scan: Mapped["Scan"] = relationship(back_populates="series")
    images: Mapped[list["Image"]] = relationship(back_populates="series", order_by="Image.number")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="series", order_by="Delivery.id"
    )


class Image(Table):
    """One DICOM file."""

    __tablename__ = "images"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    number: Mapped[int]
    uid: Mapped[Key] = mapped_column(unique=True)
    file: Mapped[str]
    sha256: Mapped[Key]

    series: Mapped[Series] = relationship(back_populates="images")


class Delivery(Table):
    """One series on its way to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "destination", "state", "next_attempt_at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(default="pending")
    """pending, delivered, committed, held or cancelled."""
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


class ImageDelivery(Table):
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
