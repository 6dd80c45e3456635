"""DICOMweb STOW-RS (PS3.18). It follows no redirect and uses no proxy."""

import http.client
import threading
import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pydicom import Dataset

from adapters.pacs.peer import (
    MALFORMED,
    PeerError,
    RejectedError,
    UnreachableError,
    connect,
    cut_off,
)
from adapters.pacs.store import Answer
from adapters.tls import Certificates

File = tuple[str, bytes]

_BATCH_BYTES = 8 * 2**20
_MAX_REPLY_BYTES = 8 * 2**20
_PROCESSING_FAILURE, _NO_ROOM = 0x0110, 0xA700
_TOO_LARGE = 413


class _HungUpError(PeerError):
    """The server closed the connection without an answer, as some do past their size limit."""


@dataclass(frozen=True)
class WebPeer:
    """A DICOMweb root. `authorization_file` holds the Authorization header's value."""

    url: str
    timeout_s: float = 30
    tls: Certificates | None = None
    authorization_file: Path | None = None


def stow(peer: WebPeer, files: Iterable[File]) -> Generator[Answer, None, None]:
    """Post (UID, content) pairs in batches, and yield each answer, a batch's failures last.

    The first batch with a failure ends it.
    """
    for batch in _batches(files):
        answers = _store(peer, batch)
        yield from answers
        if not answers[-1].is_stored:
            return


def _store(peer: WebPeer, batch: list[File]) -> list[Answer]:
    """The answers, failures last. A batch that is too large for the server goes in halves."""
    try:
        status, reply = _post(peer, batch)
    except _HungUpError:
        probe(peer)  # The answer to an empty request cannot get lost, and may give the cause.
        if len(batch) == 1:
            raise
        status, reply = _TOO_LARGE, b""
    if status == _TOO_LARGE and len(batch) > 1:
        half = len(batch) // 2
        first = _store(peer, batch[:half])
        return first + _store(peer, batch[half:]) if first[-1].is_stored else first
    if status in (500, 507):
        code = _PROCESSING_FAILURE if status == 500 else _NO_ROOM
        return [Answer(uid, code, f"HTTP {status}") for uid, _ in batch]
    if status not in (200, 202, 409):
        raise _failure(peer, status)
    # Only an image that the reply lists is stored: a login page also comes with 200.
    listed = _answers(reply)
    unlisted = _PROCESSING_FAILURE, f"HTTP {status}, and the reply does not list this image"
    answers = [listed.get(uid) or Answer(uid, *unlisted) for uid, _ in batch]
    return sorted(answers, key=lambda answer: not answer.is_stored)


def probe(peer: WebPeer) -> None:
    """Post no image, to see that the service is there and lets us in."""
    status, _ = _post(peer, [])
    if status not in (200, 202, 204, 400, 409, 415):
        raise _failure(peer, status)


def _batches(files: Iterable[File]) -> Iterator[list[File]]:
    batch, size = [], 0
    for uid, content in files:
        batch.append((uid, content))
        size += len(content)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _post(peer: WebPeer, batch: list[File]) -> tuple[int, bytes]:
    url, boundary = urlsplit(peer.url), uuid.uuid4().hex
    part = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    body = b"".join(
        [*(part + content + b"\r\n" for _, content in batch), f"--{boundary}--".encode()]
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
    deadline = threading.Timer(peer.timeout_s, cut_off, [client.sock])
    try:
        # A server may refuse a request before it has read the body, so look for an answer anyway.
        with suppress(OSError):
            client.request("POST", f"{url.path.rstrip('/')}/studies", body, headers)
        end = time.monotonic() + peer.timeout_s
        deadline.start()
        with client.getresponse() as response:
            reply = response.read(_MAX_REPLY_BYTES)
        if time.monotonic() < end:
            return response.status, reply
        raise TimeoutError
    except (OSError, http.client.HTTPException) as error:
        if time.monotonic() >= end:
            raise PeerError(f"{peer.url} did not answer within {peer.timeout_s:g} s") from error
        raise _HungUpError(
            f"{peer.url} gave no HTTP answer ({type(error).__name__}): "
            "check the url, and that the server lets us in"
        ) from error
    finally:
        deadline.cancel()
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
        stored = [
            Answer(item.ReferencedSOPInstanceUID, int(item.get("WarningReason") or 0))
            for item in result.get("ReferencedSOPSequence", [])
        ]
        failed = [
            Answer(
                item.get("ReferencedSOPInstanceUID"),
                int(item.get("FailureReason") or _PROCESSING_FAILURE),
                has_failed=True,
            )
            for item in result.get("FailedSOPSequence", [])
        ]
        return {answer.uid: answer for answer in stored + failed}
    except MALFORMED:
        return {}


def _failure(peer: WebPeer, status: int) -> PeerError:
    said = f"{peer.url} answered HTTP {status}"
    if status in (408, 429) or status >= 500:
        return UnreachableError(f"{said}: the server is busy or away")
    if status in (401, 403):
        return RejectedError(f"{said}: put credentials that may store into authorization_file")
    if status == _TOO_LARGE:
        return RejectedError(f"{said} to one image: raise the server's limit on a request's size")
    if status in (404, 405) or status < 400:
        return RejectedError(f"{said}: set url to the DICOMweb root, without /studies")
    return RejectedError(f"{said}: see the server's log for why it refuses the images")
