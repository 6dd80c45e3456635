import base64
import json
import re
import ssl
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from adapters.dicom.attributes import dataset_of
from adapters.pacs.commitment import references
from adapters.pacs.peer import RejectedError, UnreachableError
from adapters.pacs.store import Verdict
from adapters.pacs.stow import WebPeer, stow
from adapters.tls import Certificates
from tests.certificates import make_certificate
from tests.node.courier import CourierSite
from tests.peers import HOST, Orthanc

FILES = [(f"1.2.{n}", b"file") for n in range(4)]


def test_orthanc_takes_a_series_of_several_batches(tmp_path):
    with (
        Orthanc(tmp_path, dicomweb=True) as pacs,
        CourierSite(tmp_path, {"url": f"{pacs.url}/dicom-web/"}) as site,
    ):
        site.reaches(site.add(shape=(5, 1024, 1024)), "delivered")
        stored = {pacs.request(f"/instances/{instance}/file") for instance in pacs.instances()}
    assert len(stored) == 10
    assert stored == {path.read_bytes() for path in tmp_path.glob("data/outbox/*/*/*.dcm")}


def test_credentials_can_be_renewed_while_the_node_runs(tmp_path):
    secret = tmp_path / "authorization"
    secret.write_text("Basic d3Jvbmc=")
    users = {"AuthenticationEnabled": True, "RegisteredUsers": {"node": "word"}}
    pacs = Orthanc(tmp_path, dicomweb=True, **users)
    entry = {"url": f"{pacs.url}/dicom-web", "authorization_file": secret}
    with pacs, CourierSite(tmp_path, entry) as site:
        scan = site.add()
        site.until(lambda: [row.state for row in site.deliveries()] == ["held", "held"])
        assert "HTTP 401" in site.scan(scan).error
        secret.write_text(f"Basic {base64.b64encode(b'node:word').decode()}\r\n", "utf-8-sig")
        site.run("scan", "retry", scan)
        site.reaches(scan, "delivered")


@contextmanager
def web_server(status, body=b"", keys=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer((HOST, 0), Handler) as server:
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*keys)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield WebPeer(f"{'https' if keys else 'http'}://{HOST}:{server.server_port}")


def test_https_verifies_the_server(tmp_path):
    keys = make_certificate(tmp_path, "pacs")
    reply = dataset_of({"ReferencedSOPSequence": references(dict(FILES))}).to_json().encode()
    with web_server(200, reply, keys) as peer:
        answers = stow(replace(peer, tls=Certificates(keys[0])), FILES)
        assert [answer.status for answer in answers] == [0] * 4
    with web_server(200, reply, keys) as peer, pytest.raises(UnreachableError, match="not trusted"):
        list(stow(peer, FILES))


def test_a_partial_failure_gives_each_image_its_own_status():
    stored = references(["1.2.1"], WarningReason=0xB000) + references(["1.2.3"])
    failed = references(["1.2.0"], FailureReason=0xA700)
    reply = dataset_of({"ReferencedSOPSequence": stored, "FailedSOPSequence": failed})
    with web_server(202, reply.to_json().encode()) as peer:
        answers = [(answer.uid, answer.status) for answer in stow(peer, FILES)]
    assert answers == [("1.2.1", 0xB000), ("1.2.3", 0), ("1.2.0", 0xA700), ("1.2.2", 0x0110)]


@pytest.mark.parametrize("body", [b"<html>Please log in</html>", b"", json.dumps([1]).encode()])
def test_200_without_a_list_of_images_is_no_success(body):
    with web_server(200, body) as peer:
        assert {answer.verdict for answer in stow(peer, FILES)} == {Verdict.FAILED}


@pytest.mark.parametrize(
    ("status", "kind"),
    [(302, RejectedError), (404, RejectedError), (415, RejectedError), (503, UnreachableError)],
)
def test_an_http_failure_is_held_or_waited_out(status, kind):
    with web_server(status) as peer, pytest.raises(kind, match=str(status)):
        list(stow(peer, FILES))


@pytest.mark.parametrize("reason", [0xB00F, 0xB000, 0x0001, 0])
def test_an_image_listed_as_failed_is_never_stored(reason):
    reply = dataset_of({"FailedSOPSequence": references(dict(FILES), FailureReason=reason)})
    with web_server(202, reply.to_json().encode()) as peer:
        assert [answer.verdict for answer in stow(peer, FILES)] == [Verdict.FAILED] * 4


LARGE_FILES = [(f"1.2.{n}", f"<1.2.{n}>".encode() + bytes(2**21)) for n in range(6)]


@contextmanager
def impatient_server(status, largest):
    """Answers a body past `largest` bytes unread: with `status`, or by hanging up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if (size := int(self.headers["Content-Length"])) > largest:
                return status and self.send_error(status)
            uids = re.findall("<(.+?)>", self.rfile.read(size).decode())
            self.send_response(200)
            self.end_headers()
            reply = dataset_of({"ReferencedSOPSequence": references(uids)})
            return self.wfile.write(reply.to_json().encode())

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield WebPeer(f"http://{HOST}:{server.server_port}")
        server.shutdown()


@pytest.mark.parametrize(("status", "words"), [(401, "credentials"), (413, "one image")])
def test_an_answer_before_the_body_is_read_holds_with_its_cause(status, words):
    with impatient_server(status, 0) as peer, pytest.raises(RejectedError, match=words):
        list(stow(peer, LARGE_FILES))


@pytest.mark.parametrize("status", [413, None])
def test_batches_shrink_to_what_the_server_takes(status):
    with impatient_server(status, 3 * 2**20) as peer:
        stored = [answer.uid for answer in stow(peer, LARGE_FILES) if answer.is_stored]
    assert stored == list(dict(LARGE_FILES))
