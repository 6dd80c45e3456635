"""DICOMweb STOW-RS (PS3.18). It follows no redirect and uses no proxy."""

import http.client
import uuid
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pydicom import Dataset

from adapters.pacs.peer import MALFORMED, PeerError, RejectedError, UnreachableError, connect
from adapters.pacs.store import Answer
from adapters.tls import Certificates

_BATCH_BYTES = 8 * 2**20
_LARGEST_REPLY = 8 * 2**20
_PROCESSING_FAILURE, _NO_ROOM = 0x0110, 0xA700


@dataclass(frozen=True)
class WebPeer:
    """A DICOMweb root. `authorization_file` holds the Authorization header's value."""

    url: str
    timeout_s: float = 30
    tls: Certificates | None = None
    authorization_file: Path | None = None


def stow(peer: WebPeer, files: Iterable[tuple[str, bytes]]) -> Generator[Answer, None, None]:
    """Post (UID, content) pairs in batches, and yield each answer, a batch's failures last.

    The first batch with a failure ends it.
    """
    for batch in _batches(files):
        status, reply = _post(peer, batch.values())
        if status in (200, 202, 409):
            answers = _answers(reply)
        elif status in (500, 507):
            code = _PROCESSING_FAILURE if status == 500 else _NO_ROOM
            answers = {uid: Answer(uid, code, f"HTTP {status}") for uid in batch}
        else:
            raise _failure(peer, status)
        # Only an image that the reply lists is stored: a login page also comes with 200.
        unlisted = _PROCESSING_FAILURE, f"HTTP {status}, and the reply does not list this image"
        found = [answers.get(uid) or Answer(uid, *unlisted) for uid in batch]
        yield from sorted(found, key=lambda answer: not answer.is_stored)
        if not all(answer.is_stored for answer in found):
            return


def probe(peer: WebPeer) -> None:
    """Post no image, to see that the service is there and lets us in."""
    status, _ = _post(peer, [])
    if status not in (200, 202, 204, 400, 409, 415):
        raise _failure(peer, status)


def _batches(files: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    batch, size = {}, 0
    for uid, content in files:
        batch[uid] = content
        size += len(content)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _post(peer: WebPeer, contents: Iterable[bytes]) -> tuple[int, bytes]:
    url, boundary = urlsplit(peer.url), uuid.uuid4().hex
    part = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    body = b"".join(
        [*(part + content + b"\r\n" for content in contents), f"--{boundary}--".encode()]
    )
    headers = _authorization(peer) | {
        "Host": url.netloc,
        "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
        "Accept": "application/dicom+json",
    }
    secure = url.scheme == "https"
    host, port = url.hostname or "", url.port or (443 if secure else 80)
    client = http.client.HTTPConnection(host, port)
    client.sock = connect(
        host, port, peer.timeout_s, (peer.tls or Certificates()) if secure else None
    )
    try:
        client.request("POST", f"{url.path.rstrip('/')}/studies", body, headers)
        with client.getresponse() as response:
            return response.status, response.read(_LARGEST_REPLY)
    except (OSError, http.client.HTTPException) as error:
        raise PeerError(
            f"{peer.url} gave no HTTP answer ({type(error).__name__}): "
            "check the url, and that the server lets us in"
        ) from error
    finally:
        client.close()


def _authorization(peer: WebPeer) -> dict[str, str]:
    """Read on each use, so that a token can be renewed while the node runs."""
    if not peer.authorization_file:
        return {}
    try:
        value = peer.authorization_file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise UnreachableError(f"cannot read {error.filename}: {error.strerror}") from error
    if not (value.isascii() and value.isprintable() and " " in value):
        raise UnreachableError(
            f"{peer.authorization_file} must hold one line, such as Bearer TOKEN"
        )
    return {"Authorization": value}


def _answers(reply: bytes) -> dict[str, Answer]:
    try:
        result = Dataset.from_json(reply)
        statuses = {
            item.ReferencedSOPInstanceUID: item.get("WarningReason") or 0
            for item in result.get("ReferencedSOPSequence", [])
        } | {
            item.get("ReferencedSOPInstanceUID"): item.get("FailureReason") or _PROCESSING_FAILURE
            for item in result.get("FailedSOPSequence", [])
        }
        return {uid: Answer(uid, int(status)) for uid, status in statuses.items()}
    except MALFORMED:
        return {}


def _failure(peer: WebPeer, status: int) -> PeerError:
    said = f"{peer.url} answered HTTP {status}"
    if status in (408, 429) or status >= 500:
        return UnreachableError(f"{said}: the server is busy or away")
    if status in (401, 403):
        return RejectedError(f"{said}: put credentials that may store into authorization_file")
    if status in (404, 405) or status < 400:
        return RejectedError(f"{said}: set url to the DICOMweb root, without /studies")
    return RejectedError(f"{said}: see the server's log for why it refuses the images")
