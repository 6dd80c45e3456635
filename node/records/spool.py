"""Raw data as it came, one folder a scan. The spool needs no database.

spool/<scan id>/
    arrival.json   where the data came from, and when
    header.xml     the MRD header, if the sender gave it apart from the data
    raw            the bytes, unchanged
    ending.json    written last: the receipt, or why the data is not whole
"""

import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

from node.errors import NodeError
from node.records.states import State
from recon_core.files import sync, write_durably

FORMAT = 1
_CHECK_DISK_EVERY = 16 << 20


@dataclass(frozen=True)
class Origin:
    """How a scan came in.

    Attributes:
        name: The peer's IP address, or the path within the watch folder. A path may name a patient,
            so it belongs in the audit and never in a log.
    """

    kind: Literal["listener", "watch"]
    name: str


@dataclass(frozen=True)
class Arrival:
    source: Origin
    at: datetime


@dataclass(frozen=True)
class Ending:
    """How a scan's data ended. `queued` is the receipt; `incomplete` and `rejected` say why not."""

    state: State
    reason: str | None
    sha256: str
    size: int
    at: datetime


class Entry:
    """One scan's folder."""

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.raw = folder / "raw"

    def arrival(self) -> Arrival | None:
        if fields := self._read("arrival.json"):
            return Arrival(Origin(**fields["source"]), fields["at"])
        return None

    def ending(self) -> Ending | None:
        if fields := self._read("ending.json"):
            return Ending(State(fields.pop("state")), **fields)
        return None

    def has_data(self) -> bool:
        return (self.folder / "ending.json").exists() or (
            self.raw.exists() and self.raw.stat().st_size > 0
        )

    def header(self) -> bytes | None:
        file = self.folder / "header.xml"
        return file.read_bytes() if file.exists() else None

    def write(self, record: Arrival | Ending) -> None:
        fields = asdict(record) | {"format": FORMAT, "at": record.at.isoformat()}
        name = "arrival.json" if isinstance(record, Arrival) else "ending.json"
        write_durably(self.folder / name, json.dumps(fields).encode())

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            fields = json.loads((self.folder / name).read_bytes())
        except FileNotFoundError:
            return None
        if (version := fields.pop("format")) != FORMAT:
            raise NodeError(f"scan {self.id} is in spool format {version}; upgrade BiasRecon")
        return fields | {"at": datetime.fromisoformat(fields["at"])}


class Spool:
    """The folder of raw scans.

    Args:
        min_free_bytes: New data is refused below this, which leaves room to finish older scans.

    Attributes:
        on_change: Called with a scan's id when it begins and when it ends. It must not block.
        uploading: The ids of the scans that are coming in.
    """

    def __init__(self, data_dir: Path, min_free_bytes: int = 0) -> None:
        self.folder = data_dir / "spool"
        self.min_free_bytes = min_free_bytes
        self.on_change: Callable[[str], None] = lambda _: None
        self.uploading: set[str] = set()
        self._whole: set[str] = set()
        self._read_all = False

    def __getitem__(self, scan_id: str) -> Entry:
        return Entry(self.folder / scan_id)

    def ids(self) -> list[str]:
        """Every scan's id, oldest first."""
        return sorted(path.name for path in self.folder.glob("[0-9]*"))

    def knows(self, sha256: str) -> bool:
        """Whether these very bytes have come in whole before."""
        if not self._read_all:
            for scan_id in self.ids():
                with suppress(Exception):  # The registrar reports a damaged folder.
                    self.remember(self[scan_id].ending())
            self._read_all = True
        return sha256 in self._whole

    def remember(self, ending: Ending | None) -> None:
        if ending and ending.state != State.INCOMPLETE:
            self._whole.add(ending.sha256)

    def require_room(self, size: int = 0) -> None:
        """Raises OSError unless `size` more bytes leave the disk above its floor."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        free = shutil.disk_usage(self.folder).free
        if free - size < self.min_free_bytes:
            needed = f" for {size / 1e9:.2f} GB of new data" if size else ""
            raise OSError(
                errno.ENOSPC,
                f"the node's disk is low{needed}: {free / 1e9:.2f} GB free, "
                f"and storage.min_free_gb is {self.min_free_bytes / 1e9:g}",
            )

    def begin(self, source: Origin, header: bytes | None = None) -> "Upload":
        """Starts a scan. Raises OSError if it cannot be kept."""
        self.require_room()
        now = datetime.now(UTC)
        entry = self[f"{now:%Y%m%d-%H%M%S}-{now.microsecond >> 12:02x}{secrets.token_hex(3)}"]
        entry.folder.mkdir()
        try:
            if header is not None:
                write_durably(entry.folder / "header.xml", header)
            entry.raw.touch()
            entry.write(Arrival(source, now))
            sync(self.folder)
        except OSError:
            shutil.rmtree(entry.folder)
            raise
        return Upload(self, entry)


class Upload:
    """A scan that is coming in. Leaving the `with` block without `commit` marks it incomplete."""

    size: int
    _checked_at: int

    def __init__(self, spool: Spool, entry: Entry) -> None:
        self.id = entry.id
        self._spool = spool
        self._entry = entry
        self._open()
        spool.uploading.add(self.id)
        spool.on_change(self.id)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Appends bytes. Raises OSError if the disk is low or full."""
        self.size += self._file.write(data)
        self._digest.update(data)
        if self.size - self._checked_at > _CHECK_DISK_EVERY:
            # Linux starts to write these pages at once, so the receipt waits less for its sync.
            os.posix_fadvise(self._file.fileno(), self._checked_at, 0, os.POSIX_FADV_DONTNEED)
            self._checked_at = self.size
            self._spool.require_room()

    def commit(self) -> Ending:
        """Makes the scan durable and queues it. Acknowledge it only after this returns."""
        return self._end(State.QUEUED, None)

    def reject(self, reason: str) -> None:
        """Keeps what was written, as a scan that must give no image."""
        self._abandon(State.REJECTED, reason)

    def cut(self, reason: str) -> None:
        """Keeps what was written, as a scan whose data ended early."""
        self._abandon(State.INCOMPLETE, reason)

    def forget(self) -> None:
        """Drops what was written, for data that can be had again."""
        with suppress(OSError):
            self._file.close()
        self._open()

    def _open(self) -> None:
        self._file = self._entry.raw.open("wb", buffering=1 << 20)
        self._digest = hashlib.sha256()
        self.size = self._checked_at = 0

    def _end(self, state: State, reason: str | None) -> Ending:
        self._file.flush()
        os.fsync(self._file.fileno())
        ending = Ending(state, reason, self._digest.hexdigest(), self.size, datetime.now(UTC))
        self._entry.write(ending)
        self._spool.remember(ending)
        self._close()
        return ending

    def _abandon(self, state: State, reason: str) -> None:
        if self._file.closed:
            return
        try:
            self._end(state, reason)
        except OSError:  # A full disk. A scan without an ending counts as incomplete.
            self._close()

    def _close(self) -> None:
        with suppress(OSError):
            self._file.close()
        self._spool.uploading.discard(self.id)
        self._spool.on_change(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        cause = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
        self.cut(f"the data ended before the scan was whole{cause}")
