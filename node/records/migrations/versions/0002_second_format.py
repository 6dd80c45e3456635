"""The second format: what the gate and the operator's actions know of a scan."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_console()
    _add_gate_columns()
    _fill_gate_columns()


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
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)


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
