"""Asks for an association, and reads the terms or the reason for a refusal."""

from collections.abc import Sequence

from pydicom.uid import UID
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationVersionNameNotification
from pynetdicom.presentation import build_context

from adapters.dicom.uids import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION
from adapters.pacs.peer import Peer, PeerError, RejectedError, UnreachableError

LARGEST_PDU = 2**17
_APPLICATION_CONTEXT = UID("1.2.840.10008.3.1.1.1")
_PERMANENT, _BY_THE_USER, _BY_PRESENTATION = 1, 1, 3


def request(peer: Peer, sop_class: UID, syntaxes: Sequence[UID]) -> bytes:
    """One context for each transfer syntax, best first, so that the choice stays ours."""
    contexts = [build_context(sop_class, syntax) for syntax in syntaxes]
    for index, context in enumerate(contexts):
        context.context_id = 2 * index + 1
    version = ImplementationVersionNameNotification()
    version.implementation_version_name = IMPLEMENTATION_VERSION
    asked = A_ASSOCIATE()
    asked.application_context_name = _APPLICATION_CONTEXT
    asked.calling_ae_title, asked.called_ae_title = peer.calling_ae_title, peer.ae_title
    asked.presentation_context_definition_list = contexts
    asked.maximum_length_received = LARGEST_PDU
    asked.implementation_class_uid = UID(IMPLEMENTATION_CLASS_UID)
    asked.user_information.append(version)
    return A_ASSOCIATE_RQ(asked).encode()


def terms(peer: Peer, sop_class: UID, accept: A_ASSOCIATE_AC) -> tuple[int, UID | None, int]:
    """The best accepted context's id and transfer syntax, and the largest PDU to send."""
    accepted = {item.context_id: item for item in accept.presentation_context if item.result == 0}
    if not accepted:
        raise RejectedError(
            f"{peer.ae_title} does not accept {sop_class.name} from {peer.calling_ae_title}: "
            "have its administrator allow it, in Explicit or Implicit VR Little Endian"
        )
    best = min(filter(None, accepted))
    size = accept.user_information and accept.user_information.maximum_length
    return best, accepted[best].transfer_syntax, max(8, min(size or LARGEST_PDU, LARGEST_PDU))


def rejection(peer: Peer, pdu: bytes) -> PeerError:
    reject = A_ASSOCIATE_RJ()
    reject.decode(pdu)
    cause = reject.source, reject.reason_diagnostic
    said = f"{peer.ae_title} rejected the association ({reject.result}, {cause[0]}, {cause[1]})"
    if reject.result != _PERMANENT or reject.source == _BY_PRESENTATION:
        return UnreachableError(f"{said} for now: it is busy or at its limit of associations")
    if cause == (_BY_THE_USER, 7):
        return RejectedError(f"{said}: that is not its AE title, so correct ae_title")
    return RejectedError(
        f"{said}: have its administrator register the AE title {peer.calling_ae_title} "
        "and this machine's address"
    )


def no_answer(peer: Peer, error: PeerError) -> UnreachableError:
    tls = "that it trusts tls.certificate" if peer.tls else "whether it needs tls"
    return UnreachableError(
        f"no association with {peer.host}:{peer.port}, as {error}: "
        f"check that this is its DICOM port, and {tls}"
    )
