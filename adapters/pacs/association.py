"""One outgoing DICOM association on a blocking socket (PS3.8).

pynetdicom encodes the negotiation. Its own association is not used for sending, because it hands
each message between polling threads, which halves the rate, and has no deadline for a write.
"""

import select
import socket
import ssl
import struct
import time
from contextlib import suppress
from io import BytesIO
from typing import Self

from pydicom import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import dsutils
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_AC, A_RELEASE_RP, A_RELEASE_RQ

from adapters.pacs import negotiation
from adapters.pacs.command import Command, decode_command, encode_command
from adapters.pacs.peer import Peer, PeerError, UnreachableError, connect

_ACCEPT, _REJECT, _DATA, _RELEASE = 2, 3, 4, 5
_IS_COMMAND, _IS_LAST = 1, 2
_LARGEST_MESSAGE = 32 * 2**20
_PDU, _FRAGMENT = struct.Struct(">BxI"), struct.Struct(">IBB")
# What pydicom and pynetdicom raise for bytes that are not what they claim to be.
MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, EOFError, LookupError, OSError),
    *(RuntimeError, TypeError, ValueError, struct.error),
)


class Association:
    """An association for one SOP class, used by one thread. Every failure is a `PeerError`."""

    def __init__(self, peer: Peer, sop_class: str) -> None:
        self.peer, self.sop_class = peer, UID(sop_class)
        self._received = bytearray()
        self._fragments: list[tuple[int, bytes]] = []
        self._message_id = 0
        self._socket = connect(peer.host, peer.port, peer.timeout_s, peer.tls)
        try:
            self._negotiate()
        except PeerError:
            self._socket.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with self._socket, suppress(PeerError, OSError):
            if kind is None or kind is GeneratorExit:
                self._write(A_RELEASE_RQ().encode())
                self._read_pdu(time.monotonic() + min(self.peer.timeout_s, 5))
            else:
                abort = A_ABORT_RQ()
                abort.source = abort.reason_diagnostic = 0
                self._socket.setblocking(False)
                self._socket.send(abort.encode())

    def encode(self, dataset: Dataset) -> bytes:
        """A dataset in the agreed transfer syntax."""
        return dsutils.encode(dataset, self.is_implicit, True) or b""

    def request(self, field: int, data: bytes | memoryview = b"", **command: int | str) -> None:
        self._message_id = self._message_id % 0xFFFF + 1
        self.send(data, CommandField=field, MessageID=self._message_id, **command)

    def send(self, data: bytes | memoryview = b"", **command: int | str) -> None:
        encoded = encode_command(bool(data), **command)
        self._write(b"".join(self._pack(encoded, _IS_COMMAND) + self._pack(data, 0)))

    def receive(self) -> tuple[Command, Dataset | None]:
        deadline = time.monotonic() + self.peer.timeout_s
        try:
            command, data = decode_command(self._read_part(deadline).getvalue()), None
            if command.has_dataset:
                data = dsutils.decode(self._read_part(deadline), self.is_implicit, True)
        except MALFORMED as error:
            raise PeerError("the peer sent a malformed message") from error
        if command.is_response and command.message_id != self._message_id:
            raise PeerError("the peer answered a request that was not made")
        return command, data

    def response(self) -> tuple[Command, Dataset | None]:
        """The next message, which must answer our last request."""
        command, data = self.receive()
        if not command.is_response:
            raise PeerError("the peer sent a request in place of an answer")
        return command, data

    def has_message(self, wait_s: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        decrypted = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        return bool(self._fragments or self._received or decrypted or poll.poll(1000 * wait_s))

    def _negotiate(self) -> None:
        syntaxes = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
        try:
            self._write(negotiation.request(self.peer, self.sop_class, syntaxes))
            kind, pdu = self._read_pdu(time.monotonic() + self.peer.timeout_s)
        except PeerError as error:
            raise negotiation.no_answer(self.peer, error) from error
        try:
            if kind == _REJECT:
                raise negotiation.rejection(self.peer, pdu)
            if kind != _ACCEPT:
                raise UnreachableError(f"{self.peer.ae_title} aborted the association request")
            accept = A_ASSOCIATE_AC()
            accept.decode(pdu)
            self._context, syntax, size = negotiation.terms(self.peer, self.sop_class, accept)
        except MALFORMED as error:
            raise UnreachableError(f"{self.peer.ae_title} sent a malformed answer") from error
        self.is_implicit = syntax == ImplicitVRLittleEndian
        self._fragment_size = (size - _FRAGMENT.size) // 2 * 2

    def _pack(self, part: bytes | memoryview, control: int) -> list[bytes | memoryview]:
        pieces: list[bytes | memoryview] = []
        for start in range(0, len(part), self._fragment_size):
            fragment = memoryview(part)[start : start + self._fragment_size]
            last = _IS_LAST * (start + len(fragment) == len(part))
            pieces += [
                _PDU.pack(_DATA, _FRAGMENT.size + len(fragment)),
                _FRAGMENT.pack(2 + len(fragment), self._context, control | last),
                fragment,
            ]
        return pieces

    def _read_part(self, deadline: float) -> BytesIO:
        """A whole command or dataset."""
        part = BytesIO()
        while part.tell() <= _LARGEST_MESSAGE:
            while not self._fragments:
                self._read_fragments(deadline)
            control, fragment = self._fragments.pop(0)
            part.write(fragment)
            if control & _IS_LAST:
                return part
        raise PeerError(f"the peer sent a message of more than {_LARGEST_MESSAGE} bytes")

    def _read_fragments(self, deadline: float) -> None:
        kind, pdu = self._read_pdu(deadline)
        if kind == _RELEASE:
            self._write(A_RELEASE_RP().encode())
        if kind != _DATA:
            raise PeerError("the peer aborted the association")
        start = _PDU.size
        while start < len(pdu):
            length, _, control = _FRAGMENT.unpack_from(pdu, start)
            self._fragments.append((control, pdu[start + _FRAGMENT.size : start + 4 + length]))
            start += 4 + length

    def _read_pdu(self, deadline: float) -> tuple[int, bytes]:
        self._fill(_PDU.size, deadline)
        kind, length = _PDU.unpack_from(self._received)
        if not 1 <= kind <= 7 or length > _LARGEST_MESSAGE:
            raise PeerError("the peer does not speak DICOM")
        end = _PDU.size + length
        self._fill(end, deadline)
        pdu = bytes(self._received[:end])
        del self._received[:end]
        return kind, pdu

    def _fill(self, size: int, deadline: float) -> None:
        try:
            while len(self._received) < size:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                self._socket.settimeout(left)
                if hasattr(socket, "TCP_QUICKACK"):
                    # Many PACS write an answer in two pieces and hold the second back until the
                    # first is acknowledged. A delayed acknowledgement would cost 40 ms an image.
                    self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                if not (chunk := self._socket.recv(65536)):
                    raise ConnectionError
                self._received += chunk
        except OSError as error:
            raise self._broken(error, "did not answer") from error

    def _write(self, data: bytes) -> None:
        try:
            self._socket.settimeout(self.peer.timeout_s)
            self._socket.sendall(data)
        except OSError as error:
            raise self._broken(error, "did not take the data") from error

    def _broken(self, error: OSError, silence: str) -> PeerError:
        if isinstance(error, TimeoutError):
            return PeerError(f"the peer {silence} within {self.peer.timeout_s:g} s")
        return PeerError("the peer closed the connection")
