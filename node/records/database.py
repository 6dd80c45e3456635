"""Transactions on SQLite or PostgreSQL. Writers take turns, in every process alike."""

import logging
import os
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, exc, inspect, make_url, select, text
from sqlalchemy.orm import Session

from node.errors import DatabaseError, NewDatabaseError, NodeError
from node.records.events import record_filings, write_head
from node.records.lock import problems_of_running_node
from node.records.restore import BACKUP_MARK, notice_restore
from node.records.tables import Owner
from node.settings.file import Settings
from recon_core.files import write_durably

REVISION = "0002"
SQLITE_FILE = "audit.sqlite"
_WAIT_SECONDS = 10
_WRITER_LOCK = int.from_bytes(b"biasrecn")

log = logging.getLogger(__name__)


class Database:
    """The audit database. Nothing connects before the first transaction.

    Args:
        create: Make the tables if need be. Only the service does that.
        upgrade: Bring older tables to the present format, unless another node is using them.

    Attributes:
        moved: Set after this process has changed a scan's state.
    """

    def __init__(self, settings: Settings, create: bool = False, upgrade: bool = True) -> None:
        self.engine = _engine(settings)
        self.moved = threading.Event()
        self._data_dir = settings.data_dir
        self._create, self._upgrade = create, upgrade
        self._files: list[int] = []
        self._checked = False
        self._turn = threading.Lock()

    @property
    def is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view, which never waits for a writer. Raises DatabaseError."""
        with self._session() as session:
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            session.execute(text("BEGIN" if self.is_sqlite else snapshot))
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """The one writer's turn, committed at the block's end. Raises DatabaseError.

        No row can change meanwhile, so keep it short and never wait for a peer in it.
        """
        with self._session() as session, self._my_turn():
            self._lock(session)
            event.listen(session, "before_flush", record_filings)
            try:
                was_restored = notice_restore(session, self._data_dir)
                yield session
                self._check_files()
                session.commit()
            except BaseException:
                session.rollback()
                raise
            if was_restored:
                (self._data_dir / BACKUP_MARK).unlink(missing_ok=True)
                log.warning("the records were restored or lost, so the scans in flight are held")
            if "head" in session.info:
                with suppress(OSError):  # The transaction stands, and the next one notes its own.
                    write_head(self._data_dir, *session.info["head"])
        if moves := session.info.get("moves"):
            for scan_id, state in moves:
                log.info("scan %s is %s", scan_id, state)
            self.moved.set()

    def close(self) -> None:
        self.engine.dispose()
        self._checked = False

    @contextmanager
    def _my_turn(self) -> Iterator[None]:
        """Threads queue here, since SQLite would have them sleep and poll."""
        if not self._turn.acquire(timeout=_WAIT_SECONDS):
            raise DatabaseError("the database is not available: it is locked")
        try:
            yield
        finally:
            self._turn.release()

    def _lock(self, session: Session) -> None:
        advisory = f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
        session.execute(text("BEGIN IMMEDIATE" if self.is_sqlite else advisory))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        try:
            if not self._checked:
                self._check_format()
            self._check_files()
            with Session(self.engine, expire_on_commit=False) as session:
                yield session
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise
        except (exc.DatabaseError, exc.InterfaceError) as error:
            cause = str(error.orig).partition("\n")[0]
            raise DatabaseError(f"the database is not available: {cause}") from error

    def _sqlite_files(self) -> list[int]:
        """The inodes of SQLite's files, which both last for as long as a connection is open."""
        paths = [self._data_dir / f"{SQLITE_FILE}{suffix}" for suffix in ("", "-wal")]
        with suppress(FileNotFoundError):
            return [path.stat().st_ino for path in paths] if self.is_sqlite else []
        return []

    def _check_files(self) -> None:
        """SQLite would go on writing to files that were deleted, and all of it would be lost."""
        if self._sqlite_files() != self._files:
            raise DatabaseError(
                "the database is not available: its files were removed or replaced; "
                "stop the node, restore them if you can, and start it again"
            )

    def _check_format(self) -> None:
        if self._create:
            self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif self.is_sqlite and not Path(str(self.engine.url.database)).exists():
            raise NewDatabaseError(
                f"no node has run in {self._data_dir} yet; start `biasrecon serve`"
            )
        with Session(self.engine) as session:
            found = None
            if inspect(session.connection()).has_table("alembic_version"):
                found = session.scalar(text("SELECT version_num FROM alembic_version"))
            if found and found > REVISION:
                raise NodeError(f"the database is in format {found}; upgrade BiasRecon")
            if not (found or self._create):
                raise NewDatabaseError("the database is empty; start `biasrecon serve` once")
            if found != REVISION and self._upgrade:
                if not self._create and problems_of_running_node(self._data_dir) is not None:
                    raise NewDatabaseError("the running node is of an older version; restart it")
                from node.records.migrations import upgrade

                with self._my_turn():
                    self._lock(session)
                    upgrade(session.connection())
                    session.commit()
            if self._create and not self.is_sqlite:
                self._lock(session)
                _claim(session, self._data_dir)
                session.commit()
        self._files, self._checked = self._sqlite_files(), True


def _engine(settings: Settings) -> Engine:
    if settings.database is None:
        engine = create_engine(
            URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE)),
            connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(engine, "connect", _set_up_sqlite)
        return engine
    url = make_url(settings.database.get_secret_value()).set(drivername="postgresql+psycopg")
    ours = {"connect_timeout": _WAIT_SECONDS, "tcp_user_timeout": 3000 * _WAIT_SECONDS}
    options = url.normalized_query.get("options") or [os.environ.get("PGOPTIONS", "")]
    try:
        return create_engine(
            url,
            connect_args={key: value for key, value in ours.items() if key not in url.query}
            | {"options": " ".join([f"-c lock_timeout={_WAIT_SECONDS}s", *options])},
            hide_parameters=True,
            max_overflow=-1,
            pool_pre_ping=True,
        )
    except ImportError:
        raise NodeError("PostgreSQL needs `pip install '.[postgres]'` in the clone") from None


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
    # SQLite's own knows only ASCII, and names are searched in any case.
    connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)


def _claim(session: Session, data_dir: Path) -> None:
    """Ties a server's tables to one data folder. Two nodes would fail each other's scans."""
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
