"""What a scan's header said, as the first entry in its identity row."""

from datetime import date

from pydantic import BaseModel, TypeAdapter
from sqlalchemy.orm import Session

from adapters.scan import Identity, Protocol, Scanner
from node.identity.exam import exam_key
from node.records.columns import Json
from node.records.tables import Scan, ScanIdentity

_IDENTITY = TypeAdapter(Identity)


class Header(BaseModel, frozen=True):
    """`day` is the header's date or, without one, the local day on which the scan arrived."""

    identity: Identity
    scanner: Scanner
    protocol: Protocol
    day: date

    @classmethod
    def of(cls, row: ScanIdentity) -> "Header":
        return cls.model_validate(row.header)


def register(
    session: Session, scan: Scan, identity: Identity, scanner: Scanner, protocol: Protocol
) -> None:
    """Put a scan in line for identification, unless it has been already."""
    session.flush()
    if scan.identity:
        return
    day = identity.study_date or protocol.series_date or scan.received_at.astimezone().date()
    header = Header(identity=identity, scanner=scanner, protocol=protocol, day=day)
    scan.identity = ScanIdentity(
        status="pending",
        header=header.model_dump(mode="json"),
        exam_key=exam_key(scan.id, identity, scanner, protocol, day),
    )
    session.flush()


def identity_to_json(identity: Identity) -> Json:
    return _IDENTITY.dump_python(identity, mode="json")


def identity_from_json(stored: Json | None) -> Identity:
    return _IDENTITY.validate_python(stored or {})
