"""A copy of a node that can be started in its place. It is safe to take while the node runs."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, urlencode

from sqlalchemy import URL

from node.errors import NodeError
from node.records.database import SQLITE_FILE, Database
from node.records.events import HEAD_FILE
from node.records.lock import LOCK_FILE
from node.records.restore import BACKUP_MARK
from node.records.spool import Spool
from node.settings.file import Settings

DUMP_FILE = "audit.dump"


def back_up(settings: Settings, target: Path) -> int:
    """Brings `target` up to date, and returns the number of files that it copied.

    The order makes the copy consistent: the chain's head, then the database, then the files. So
    every row finds its files, and a scan that came later is rebuilt from the spool.
    """
    source, database = settings.data_dir.resolve(), Database(settings, upgrade=False)
    if target.resolve().is_relative_to(source):
        raise NodeError("a backup must lie outside the data folder")
    with database.read():  # Fails early, and with the cause.
        _claim(target, source)
    head = (source / HEAD_FILE).read_bytes() if (source / HEAD_FILE).exists() else b""
    copy = target / (SQLITE_FILE if database.is_sqlite else DUMP_FILE)
    partial = copy.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    (_copy_sqlite if database.is_sqlite else _dump_postgresql)(database.engine.url, partial)
    skipped = (SQLITE_FILE, HEAD_FILE, LOCK_FILE, DUMP_FILE, BACKUP_MARK, settings.scratch_dir.name)
    # The spool comes last, so that it holds every file that the watch folder has marked as taken.
    parts = sorted(source.iterdir(), key=lambda path: path == Spool(source).folder)
    count = sum(_copy(p, target / p.name) for p in parts if not p.name.startswith(skipped))
    os.sync()
    partial.replace(copy)
    (target / HEAD_FILE).write_bytes(head)
    os.sync()
    return count


def _claim(target: Path, source: Path) -> None:
    """Only an empty folder, or an earlier backup of this very node, may be written over."""
    mark, text = target / BACKUP_MARK, f"A BiasRecon backup of {source}\n"
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (target / LOCK_FILE).exists():
        raise NodeError(f"a node has run in {target}, so it is not a backup any more")
    if any(target.iterdir()) and not (mark.exists() and mark.read_text() == text):
        raise NodeError(f"{target} is neither empty nor an earlier backup of this node")
    mark.write_text(text)


def _copy_sqlite(url: URL, copy: Path) -> None:
    with closing(sqlite3.connect(str(url.database))) as old, closing(sqlite3.connect(copy)) as new:
        try:
            old.backup(new)
        except sqlite3.Error as error:
            raise NodeError(f"the database could not be copied: {error}") from None


def _dump_postgresql(url: URL, copy: Path) -> None:
    address = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    public = f"{address}?{urlencode(url.query, doseq=True, quote_via=quote)}"  # libpq reads no +.
    run = subprocess.run(
        ["pg_dump", "--format=custom", "--no-password", f"--file={copy}", public],
        env=os.environ | ({"PGPASSWORD": url.password} if url.password else {}),
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise NodeError(run.stderr.strip())


def _copy(source: Path, target: Path) -> int:
    """Copies what is new or changed. A file that vanishes meanwhile was not needed."""
    with suppress(FileNotFoundError):
        if source.is_dir():
            target.mkdir(exist_ok=True)
            # Listed first: a receipt that is in the list was written after all of its raw data.
            children = sorted(source.iterdir(), key=lambda path: path.name == "ending.json")
            return sum(_copy(child, target / child.name) for child in children)
        if not target.exists() or _stamp(target) != _stamp(source):
            shutil.copy2(source, target)
            return 1
    return 0


def _stamp(path: Path) -> tuple[int, int]:
    facts = path.stat()
    return facts.st_size, facts.st_mtime_ns
