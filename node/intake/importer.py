"""Taking one finished file of the watch folder into the spool, once."""

import hashlib
import os
import shutil
import threading
from pathlib import Path

from adapters.mrd.io.files import kind_of, why_unreadable
from adapters.mrd.limits import Limits
from adapters.scan import RefusedError
from node.intake.converter import convert, converter_for
from node.intake.listing import Stamp
from node.records.spool import Origin, Spool
from node.settings.base import SCRATCH
from node.settings.intake import Converter, Watch
from recon_core.files import file_sha256

_CHUNK = 1 << 20


class Importer:
    """The spool knows each content. Small files in `watched/` spare reading every file again.

    Such a mark includes the converter, and for a refusal the limit, so a file is tried again when
    they change. It is empty, or holds the hash of a file that is to be deleted.
    """

    def __init__(
        self, settings: Watch, limits: Limits, spool: Spool, data_dir: Path, stop: threading.Event
    ) -> None:
        self._settings, self._limits, self._spool, self._stopping = settings, limits, spool, stop
        self._marks, self._converting = data_dir / "watched", data_dir / SCRATCH / "converting"

    def has_taken(self, stamp: Stamp) -> bool:
        return self._file_mark(stamp).exists()

    def hash_to_delete(self, stamp: Stamp) -> str:
        """The hash of a file that has been taken, if it is to go once its scan has proved whole."""
        return self._file_mark(stamp).read_text() if self._settings.delete else ""

    def take(self, stamp: Stamp) -> None:
        """Does nothing if the file changes meanwhile. After an OSError, try again."""
        if not stamp.is_current():
            return
        path = Path(stamp.path)
        name = os.fsencode(path.relative_to(self._settings.path)).decode(errors="replace")
        source = Origin("watch", name)
        self._marks.mkdir(parents=True, exist_ok=True)
        if refusal := self._why_too_large(stamp):
            with self._spool.begin(source) as upload:
                upload.reject(f"{refusal}; it stays in the watch folder until that is raised")
            self._file_mark(stamp).touch()
            return
        converter = converter_for(self._settings, path)
        self._spool.require_room(2 * stamp.size if converter else stamp.size)
        sha256 = file_sha256(path)
        if not self._mark(sha256, path).exists():
            if converter:
                self._convert(converter, stamp, source)
            elif not self._spool.knows(sha256):
                self._copy(path, stamp, source, None if kind_of(path) else why_unreadable(path))
        if stamp.is_current():
            self._mark(sha256, path).touch()
            is_to_go = self._settings.delete and kind_of(path) and self._spool.knows(sha256)
            self._file_mark(stamp).write_text(sha256 if is_to_go else "")

    def _why_too_large(self, stamp: Stamp) -> str | None:
        try:
            self._limits.check("scan_gb", stamp.size, "the file's size")
        except RefusedError as error:
            return str(error)
        return None

    def _convert(self, converter: Converter, stamp: Stamp, source: Origin) -> None:
        shutil.rmtree(self._converting, ignore_errors=True)
        self._converting.mkdir(parents=True)
        try:
            for path in convert(converter, Path(stamp.path), self._converting, self._stopping):
                if not self._spool.knows(file_sha256(path)):
                    self._copy(path, stamp, source, None)
        except RefusedError as error:
            self._copy(Path(stamp.path), stamp, source, str(error))
        finally:
            shutil.rmtree(self._converting)

    def _copy(self, path: Path, stamp: Stamp, source: Origin, refusal: str | None) -> None:
        if not stamp.is_current():
            return
        self._spool.require_room(path.stat().st_size)
        with path.open("rb") as file, self._spool.begin(source) as upload:
            try:
                while chunk := file.read(_CHUNK):
                    if self._stopping.is_set():
                        raise InterruptedError
                    upload.write(chunk)
            except OSError:
                upload.forget()  # The file stays, and a part of it would only fill the disk.
                raise
            if not stamp.is_current():
                upload.cut("the file changed while it was being copied, and will be taken again")
            elif refusal:
                upload.reject(refusal)
            else:
                upload.commit()

    def _file_mark(self, stamp: Stamp) -> Path:
        refusal = self._why_too_large(stamp)
        return self._mark((stamp, self._limits.scan_gb) if refusal else stamp, Path(stamp.path))

    def _mark(self, what: object, path: Path) -> Path:
        converter = converter_for(self._settings, path)
        key = ascii((what, converter and (converter.command, converter.timeout_s)))
        return self._marks / hashlib.sha256(key.encode()).hexdigest()
