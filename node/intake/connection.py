"""One client of the listener. Its bytes go to the spool as they come; only the framing is read."""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any

from adapters.dicom.images import load_all
from adapters.mrd.io import wire
from adapters.mrd.io.console import image_messages
from adapters.mrd.io.wire import Envelope, Kind
from adapters.mrd.limits import Limits
from adapters.scan import IncompleteError, RefusedError
from node.records.spool import Origin, Spool, Upload
from node.records.states import State
from node.settings.intake import Listener

log = logging.getLogger(__name__)

WaitForImages = Callable[[str, float], Path | str]
GREETING_S = 60
_LINGER_S = 2
_BUFFER, _PIECE = 1 << 20, 1 << 18
_DATA = (Kind.ACQUISITION, Kind.WAVEFORM, Kind.IMAGE, Kind.ARRAY)
_VERSION = f"BiasRecon {version('biasrecon')}".encode()
_ANSWERS = {
    b"ismrmrd::version": version("ismrmrd").encode(),
    b"gadgetron::version": _VERSION,
    b"gadgetron::info": _VERSION,
}


def error_message(cause: str) -> bytes:
    return wire.text_message(Kind.TEXT, f"ERROR    {cause}\n".encode())


class _Reader(RawIOBase):
    """Reads a socket. A `deadline` bounds all reads together, however slowly the bytes come."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self.deadline: float | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.deadline is not None:
            if (left := self.deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._client.settimeout(left)
        return self._client.recv_into(buffer)


class Connection:
    """Clients take any close message for success, so one is sent only for data that is kept."""

    def __init__(
        self,
        client: socket.socket,
        peer: str,
        settings: Listener,
        limits: Limits,
        spool: Spool,
        wait_for_images: WaitForImages,
    ) -> None:
        self._client, self._peer, self._settings = client, peer, settings
        self._limits, self._spool, self._wait_for_images = limits, spool, wait_for_images
        self._reader = _Reader(client)
        self._stream = BufferedReader(self._reader, _BUFFER)

    def serve(self) -> None:
        with self._stream:
            try:
                xml = self._greeting()
                scan_id = None if xml is None else self._receive(xml)
            except (RefusedError, OSError) as error:
                log.info("a connection from %s gave no whole scan", self._peer)
                self._refuse(self._cause(error))
                self._reader.deadline = time.monotonic() + _LINGER_S
                self._drain(lambda _: None)
                return
            with suppress(OSError):  # The scan is safe, whether or not the client hears of it.
                if scan_id:
                    self._acknowledge(scan_id)
                self._client.sendall(Kind.CLOSE.id)

    def _greeting(self) -> bytes | None:
        """The header. None if the client only had questions, as before a noise dependency."""
        self._reader.deadline = time.monotonic() + min(GREETING_S, self._settings.idle_s)
        while True:
            envelope = wire.read_envelope(self._stream, self._limits)
            if envelope.kind is Kind.CLOSE:
                return None
            if envelope.kind in _DATA:
                raise RefusedError("data came before the XML header")
            body = wire.read(self._stream, envelope.size)
            if envelope.kind is Kind.HEADER:
                return wire.text_of(body)
            self._answer(envelope, body)

    def _receive(self, xml: bytes) -> str:
        self._reader.deadline = None
        self._client.settimeout(self._settings.idle_s)
        with self._spool.begin(Origin("listener", self._peer), header=xml) as upload:
            upload.write(wire.text_message(Kind.HEADER, xml))
            try:
                self._copy(upload)
            except (IncompleteError, OSError) as error:
                upload.cut(self._cause(error))
                raise
            except RefusedError as error:
                self._refuse(str(error))
                self._drain(lambda data: self._keep(upload, data))
                upload.reject(str(error))
                raise
            upload.commit()
        return upload.id

    def _copy(self, upload: Upload) -> None:
        """Configuration and texts are left out, so a scan has one hash from any client."""
        pending, readouts = bytearray(), 0
        try:
            while (
                envelope := wire.read_envelope(self._stream, self._limits)
            ).kind is not Kind.CLOSE:
                if envelope.kind is Kind.HEADER:
                    raise wire.EnvelopeError(wire.SECOND_HEADER, envelope.start)
                body = wire.read(self._stream, envelope.size)
                if envelope.kind not in _DATA:
                    self._answer(envelope, body)
                    continue
                pending += envelope.start
                pending += body
                readouts += envelope.kind is Kind.ACQUISITION
                if len(pending) > _PIECE or readouts > self._limits.readouts:
                    piece, pending = pending, bytearray()
                    self._keep(upload, piece)
                    self._limits.check("readouts", readouts, "the number of readouts")
            pending += envelope.start
        except wire.EnvelopeError as error:
            pending += error.start
            raise
        finally:
            self._keep(upload, pending)

    def _keep(self, upload: Upload, data: bytes | bytearray) -> None:
        self._limits.check("scan_gb", upload.size + len(data), "the scan's size")
        upload.write(data)

    def _answer(self, envelope: Envelope, body: bytes) -> None:
        if envelope.kind is Kind.QUERY:
            answer = _ANSWERS.get(wire.text_of(body), b"Unknown query")
            self._client.sendall(wire.response_message(envelope, answer))

    def _acknowledge(self, scan_id: str) -> None:
        self._client.sendall(wire.text_message(Kind.TEXT, f"Received as scan {scan_id}\n".encode()))
        if not self._settings.return_images:
            return
        outcome = self._wait_for_images(scan_id, self._settings.return_timeout_s)
        if outcome == State.STORED:  # A noise measurement, which has no images to give.
            return
        if isinstance(outcome, str):
            self._client.sendall(error_message(f"the scan is kept but gave no images: {outcome}"))
            return
        # The scanner would pass a doubtful AI series on to the PACS.
        sound = (images for images in load_all(outcome) if not images.facts.ai_doubt)
        for number, images in enumerate(sound, 1):
            for message in image_messages(images, number):
                self._client.sendall(message)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return (
                f"silence past the limit of listener.idle_s = {self._settings.idle_s:g}, "
                f"or of {GREETING_S} s before the header"
            )
        if isinstance(error, OSError):
            return f"the scan was not kept whole: {error.strerror or 'the connection failed'}"
        return str(error)

    def _refuse(self, cause: str) -> None:
        with suppress(OSError):
            self._client.settimeout(_LINGER_S)
            self._client.sendall(error_message(cause))
            # TLS cannot close one direction, so this goes to the socket beneath it.
            socket.socket.shutdown(self._client, socket.SHUT_WR)

    def _drain(self, keep: Callable[[bytes], None]) -> None:
        """Hanging up on unread data would reset the connection, and lose the error's text."""
        with suppress(OSError, RefusedError):
            while data := self._stream.read1(_BUFFER):
                keep(data)
