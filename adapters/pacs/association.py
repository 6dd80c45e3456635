"""An outgoing association: pynetdicom's, with deadlines, and with errors that name their cause."""

import logging
import select
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import pynetdicom
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, evt, fsm
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.transport import T_CONNECT, AddressInformation, AssociationSocket

from adapters.dicom.uids import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION
from adapters.pacs.peer import (
    MALFORMED,
    Peer,
    PeerError,
    RejectedError,
    UnreachableError,
    connect,
    cut_off,
)

MAX_PDU_BYTES = 2**17
MAX_REPLY_BYTES = 32 * 2**20
_RELEASE_S, _ABORT_S, _POLL_S = 5.0, 1.0, 0.001
_PERMANENT, _BY_THE_USER, _BY_PRESENTATION, _UNKNOWN_CALLED_TITLE = 1, 1, 3, 7

# pynetdicom's log quotes patient data, and repeats what our errors say.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL)


def application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = UID(IMPLEMENTATION_CLASS_UID)
    entity.implementation_version_name = IMPLEMENTATION_VERSION
    return entity


class Association(pynetdicom.Association):
    """An association for one SOP class, to be used in a `with` by one thread.

    Each `send_*` call either gives the peer's valid answer to that request within the peer's
    time-out, or raises `PeerError`.

    pynetdicom's reactor thread is never started. A requestor does not need it, and on a busy
    machine it can take an answer away from the caller that waits for it.
    """

    dimse: "_Messages"
    # The `send_*` calls wait until the reactor has paused.
    _is_paused = property(lambda _: True, lambda *_: None)

    def __init__(
        self, peer: Peer, sop_class: str, handlers: Iterable[evt.EventHandlerType] = ()
    ) -> None:
        entity = application_entity(peer.calling_ae_title)
        entity.acse_timeout = entity.dimse_timeout = peer.timeout_s
        super().__init__(entity, "requestor")
        self.peer, self.sop_class = peer, UID(sop_class)
        self.fault = ""
        self.dimse, self.dul.state_machine = _Messages(self), _StateMachine(self.dul)
        self.dul.daemon, self.dul._run_loop_delay = True, 0  # `_Transport.ready` does the waiting.
        for handler in handlers:
            self.bind(*handler)
        self._connection = connect(peer.host, peer.port, peer.timeout_s, peer.tls)
        try:
            self._negotiate()
        except BaseException:
            self.kill()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.acse_timeout = min(self.peer.timeout_s, _RELEASE_S)
        if kind not in (None, GeneratorExit):
            self.acse.send_abort(0)
        elif self.acse.is_release_requested():
            self.acse.send_release(is_response=True)
        elif self.dul.is_alive():
            self.acse.negotiate_release()
        self.kill()

    def kill(self) -> None:
        """Give the last PDU a moment to leave, then cut off a peer that stalls or trickles."""
        self.is_established = False
        if self.dul.is_alive():
            self.dul.join(_ABORT_S)
        self.dul.kill_dul()
        cut_off(self._connection)
        if self.dul.is_alive():
            self.dul.join()
        self._connection.close()

    @property
    def cause(self) -> str:
        """Why no answer came."""
        return f"the peer {self.fault or f'did not answer within {self.peer.timeout_s:g} s'}"

    def _negotiate(self) -> None:
        # One context for each transfer syntax, so that the choice stays ours.
        syntaxes = ExplicitVRLittleEndian, ImplicitVRLittleEndian
        contexts = [build_context(self.sop_class, syntax) for syntax in syntaxes]
        for index, context in enumerate(contexts):
            context.context_id = 2 * index + 1
        self.requestor.requested_contexts = contexts
        self.requestor.ae_title, self.acceptor.ae_title = self.ae.ae_title, self.peer.ae_title
        self.requestor.implementation_version_name = IMPLEMENTATION_VERSION
        self.requestor.maximum_length = MAX_PDU_BYTES
        # pynetdicom wants both addresses, but needs them only to connect.
        address = AddressInformation.from_tuple(self._connection.getsockname())
        self.requestor.address_info = self.acceptor.address_info = address
        self.set_socket(_Transport(self, address=address))
        try:
            self.request()
        except MALFORMED as error:
            raise UnreachableError(f"{self.peer.ae_title} sent a malformed answer") from error
        if not self.is_established:
            raise self._refusal()
        if any(context.transfer_syntax[0] not in syntaxes for context in self.accepted_contexts):
            self.acse.send_abort(0)
            raise UnreachableError(f"{self.peer.ae_title} chose a syntax that was not offered")

    def _refusal(self) -> PeerError:
        peer, answer = self.peer, self.acceptor.primitive
        if answer is None:
            tls = "that it trusts tls.certificate" if peer.tls else "whether it needs tls"
            return UnreachableError(
                f"no association with {peer.host}:{peer.port}, as {self.cause}: "
                f"check that this is its DICOM port, and {tls}"
            )
        if not self.is_rejected:
            return RejectedError(
                f"{peer.ae_title} does not accept {self.sop_class.name} from "
                f"{peer.calling_ae_title}: have its administrator allow it, "
                "in Explicit or Implicit VR Little Endian"
            )
        result, source, reason = answer.result, answer.result_source, answer.diagnostic
        said = f"{peer.ae_title} rejected the association ({result}, {source}, {reason})"
        if result != _PERMANENT or source == _BY_PRESENTATION:
            return UnreachableError(f"{said} for now: it is busy or at its limit of associations")
        if (source, reason) == (_BY_THE_USER, _UNKNOWN_CALLED_TITLE):
            return RejectedError(f"{said}: that is not its AE title, so correct ae_title")
        return RejectedError(
            f"{said}: have its administrator register the AE title {peer.calling_ae_title} "
            "and this machine's address"
        )


class _Transport(AssociationSocket):
    """Runs over the association's open connection, which has a time-out and TCP_NODELAY."""

    assoc: Association
    _reply_bytes = 0
    # Stays true after `close`. pynetdicom would take a quick rejection, which closes the
    # connection, for a failure to connect, and never read it.
    _is_connected = property(lambda self: self._ready.is_set(), lambda *_: None)

    def _create_socket(self, address: AddressInformation) -> socket.socket:
        return self.assoc._connection

    def connect(self, primitive: T_CONNECT) -> None:
        primitive.result = "Evt2"
        self.provider_queue.put(primitive)
        self._ready.set()

    @property
    def ready(self) -> bool:
        """Waits for data where pynetdicom would sleep, so that an answer is read at once."""
        if super().ready:
            return True
        with suppress(OSError, ValueError):
            select.select([self.assoc._connection], [], [], _POLL_S)
        return False

    def send(self, bytestream: bytes) -> None:
        self._reply_bytes = 0
        try:
            self.assoc._connection.sendall(bytestream)
            if hasattr(socket, "TCP_QUICKACK"):
                # Many PACS write an answer in two pieces and hold the second back until the first
                # is acknowledged. A delayed acknowledgement would cost 40 ms an image.
                self.assoc._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        except OSError as error:
            self._note(error)
            self.close()

    def recv(self, nr_bytes: int) -> bytearray:
        self._reply_bytes += nr_bytes
        if self._reply_bytes > MAX_REPLY_BYTES:
            self.assoc.fault = f"sent a reply of more than {MAX_REPLY_BYTES} bytes"
            raise ConnectionAbortedError
        try:
            return super().recv(nr_bytes)
        except OSError as error:
            self._note(error)
            raise

    def _note(self, error: OSError) -> None:
        if isinstance(error, TimeoutError):
            self.assoc.fault = f"stalled, and did not go on within {self.assoc.peer.timeout_s:g} s"


class _StateMachine(fsm.StateMachine):
    """Notes why an association ends, and ends it where pynetdicom's thread would crash."""

    def do_action(self, event: str) -> None:
        association: Any = self.dul.assoc
        if association.is_established or not association.is_aborted:
            association.fault = association.fault or _FAULTS.get(event, "")
        try:
            super().do_action(event)
        except Exception:
            association.fault = association.fault or "sent a malformed message"
            fsm.AA_4(self.dul)
        if association.fault:  # Wakes a caller that waits for an answer.
            association.dimse.msg_queue.put((None, None))


# Events of PS3.8, table 9-10.
_FAULTS = {
    "Evt12": "released the association",
    "Evt16": "aborted the association",
    "Evt17": "closed the connection",
    "Evt19": "does not speak DICOM",
}


class _Messages(DIMSEServiceProvider):
    """Numbers the requests, and lets nothing pass for an answer but the answer to the last."""

    assoc: Association
    _request: Any = None

    @property
    def maximum_pdu_size(self) -> int:
        return max(8, min(super().maximum_pdu_size or MAX_PDU_BYTES, MAX_PDU_BYTES)) // 2 * 2

    def send_msg(self, primitive: Any, context_id: int) -> None:
        if primitive.MessageIDBeingRespondedTo is None:
            primitive.MessageID = self._request.MessageID % 0xFFFF + 1 if self._request else 1
            self._request = primitive
        super().send_msg(primitive, context_id)

    def get_msg(self, block: bool = False) -> Any:
        context_id, answer = super().get_msg(block)
        if answer is None:
            raise PeerError(self.assoc.cause)
        if not (
            isinstance(answer, type(self._request))
            and answer.is_valid_response
            and answer.MessageIDBeingRespondedTo == self._request.MessageID
        ):
            raise PeerError("the peer sent something else than the answer to the request")
        return context_id, answer
