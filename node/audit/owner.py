"""Ties a database server's tables to one data folder. Two nodes would fail each other's scans."""

import uuid
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from adapters.durable import write_durably
from node.audit.tables import Owner
from node.errors import NodeError


def claim_database(session: Session, data_dir: Path) -> None:
    file = data_dir / "node.id"
    if not file.exists():
        write_durably(file, uuid.uuid4().hex.encode())
    ours, owner = file.read_text().strip(), session.scalar(select(Owner.node_id))
    if owner is None:
        session.add(Owner(node_id=ours))
    elif owner != ours:
        raise NodeError(
            f"the database belongs to another node, whose node.id is {owner}; "
            "give each data folder a database of its own"
        )
