"""The second format: what the gate and the operator's actions know of a scan."""

import json
import unicodedata
from datetime import UTC

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_console()
    _add_gate_columns()
    _fill_gate_columns()
    op.add_column("series", sa.Column("scale", sa.Double()))
    _add_identity_keys()
    _hold_what_a_correction_missed()
    _add_removals()


def _add_console() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.String(length=64), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("is_disabled", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_users"),
    )
    for table, *columns in (
        ("scans", "scanner", "received_at"),
        ("reconstructions", "model_sha256", "run_id"),
        ("reconstructions", "run_id", "method", "model_name", "model_sha256"),
        ("deliveries", "state", "destination"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)
    op.drop_index("ix_reconstructions_run_id", "reconstructions")


def _add_gate_columns() -> None:
    op.add_column("scans", sa.Column("previous_state", sa.String(length=16)))
    op.add_column("scans", sa.Column("ai_released_run", sa.Integer()))
    for name in ("needs_person", "is_flagged", "is_unconfirmed", "is_verified"):
        op.add_column("scans", _switch(name))
    for name in ("to_issue", "faults"):
        op.add_column("scans", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))
    for name in ("needs_person", "is_flagged"):
        op.create_index(f"ix_scans_{name}", "scans", [name])
    op.add_column("series", _switch("may_show_face"))
    op.add_column("series", sa.Column("ai_doubt", sa.Text()))
    op.add_column("deliveries", sa.Column("queued_at", sa.DateTime()))


def _switch(name: str) -> sa.Column:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _fill_gate_columns() -> None:
    op.execute(
        "UPDATE scans SET needs_person = true WHERE duplicate_of IS NULL "
        "AND state IN ('held', 'failed', 'rejected', 'incomplete')"
    )
    op.execute(
        "UPDATE scans SET is_unconfirmed = true "
        "WHERE is_rebuilt AND id NOT IN (SELECT scan_id FROM series)"
    )
    op.execute("""UPDATE scans SET to_issue = '["*"]' WHERE state = 'delivering'""")
    # The first format kept no geometry in its rows, so any long series may be such a volume.
    op.execute("UPDATE series SET may_show_face = true WHERE image_count >= 16")
    op.execute(
        "UPDATE deliveries SET queued_at = (SELECT created_at FROM series WHERE id = series_id)"
    )
    connection = op.get_bind()
    moves = sa.text(
        "SELECT scan_id, data FROM events JOIN scans ON id = scan_id "
        "WHERE kind = 'state' AND state = 'cancelled' ORDER BY number"
    )
    update = sa.text("UPDATE scans SET previous_state = :state WHERE id = :id")
    for scan_id, data in connection.execute(moves).all():
        connection.execute(update, {"id": scan_id, "state": json.loads(data)["from"]})


def _add_identity_keys() -> None:
    """Scans are found by the patient ID in any case, and linked by when they arrived."""
    for name in "header_key", "patient_key":
        column = sa.Column(name, sa.String(length=64), nullable=False, server_default="")
        op.add_column("identities", column)
        op.create_index(f"ix_identities_{name}", "identities", [name])
    column = sa.Column("covers_exam", sa.Boolean(), nullable=False, server_default=sa.false())
    op.add_column("identities", column)

    connection, identities, scans = op.get_bind(), _reflect("identities"), _reflect("scans")
    rows = sa.select(identities, scans.c.received_at).join(
        scans, scans.c.id == identities.c.scan_id
    )
    for row in connection.execute(rows).all():
        arrived = row.received_at.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)
        values = {
            "header": row.header | {"arrived": arrived.isoformat()},
            "header_key": _patient_key(row.header["identity"]["patient_id"]),
            "patient_key": _patient_key(row.patient_id),
        }
        connection.execute(identities.update().filter_by(scan_id=row.scan_id).values(values))


def _hold_what_a_correction_missed() -> None:
    """A correction did not reach the scans of its exam that were cancelled or came later."""
    identities, scans = _reflect("identities"), _reflect("scans")
    mate = identities.alias()
    is_overruled = sa.exists().where(
        mate.c.exam_key == identities.c.exam_key,
        mate.c.source == "operator",
        mate.c.patient_id != identities.c.patient_id,
    )
    unsent = sa.select(scans.c.id).where(scans.c.state.not_in(["delivered", "committed"]))
    missed = identities.update().where(
        identities.c.source != "operator", identities.c.scan_id.in_(unsent), is_overruled
    )
    op.execute(missed.values(status="held", reason="a scan of its exam was given another patient"))


def _add_removals() -> None:
    """What earlier corrections left in a PACS becomes an open task."""
    removals = op.create_table(
        "removals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.DateTime(), nullable=False),
        sa.Column("note_sent_at", sa.DateTime(), nullable=True),
        sa.Column("note_error", sa.Text(), nullable=True),
        sa.Column("confirmed_at", sa.DateTime(), nullable=True),
        sa.Column("confirmed_by", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_removals_series_id"),
        sa.PrimaryKeyConstraint("id", name="pk_removals"),
    )
    op.create_index("ix_removals_series_id", "removals", ["series_id"])

    connection = op.get_bind()
    series, deliveries, events = map(_reflect, ["series", "deliveries", "events"])
    left = sa.select(series, deliveries.c.destination).distinct()
    left = left.join(deliveries, deliveries.c.series_id == series.c.id)
    left = left.where(series.c.superseded_at.is_not(None), deliveries.c.attempts > 0)
    for row in connection.execute(left.order_by(series.c.id)).all():
        identified = sa.select(events.c.data).filter_by(scan_id=row.scan_id, kind="identified")
        revisions = connection.scalars(identified.order_by(events.c.number)).all()
        former = json.loads(revisions[row.revision])
        task = {"series_id": row.id, "destination": row.destination, "opened_at": row.superseded_at}
        patient = {key: former[key] for key in ("patient_id", "patient_name", "accession")}
        connection.execute(removals.insert().values(task | patient))


def _patient_key(patient_id: str) -> str:
    return unicodedata.normalize("NFKC", patient_id).casefold().strip()[:64]


def _reflect(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())
