import random
import socket
import struct
import threading
from contextlib import contextmanager, suppress

import pytest
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import evt
from pynetdicom.dsutils import encode
from pynetdicom.dul import DULServiceProvider

from adapters.dicom.attributes import dataset_of
from adapters.pacs.association import Association
from adapters.pacs.peer import Peer, PeerError, RejectedError, UnreachableError
from adapters.pacs.store import store
from tests.images import make_files
from tests.peers import HOST, Storescp
from tests.scripted_pacs import parrot


def pdu(kind, body):
    return struct.pack(">BxI", kind, len(body)) + body


def item(kind, body):
    return struct.pack(">BxH", kind, len(body)) + body


def fragments(*parts):
    """One PDU that holds a command in these parts."""
    controls = [1] * (len(parts) - 1) + [3]
    pairs = zip(parts, controls, strict=True)
    return pdu(4, b"".join(struct.pack(">IBB", len(p) + 2, 1, c) + p for p, c in pairs))


def command(**fields):
    body = encode(dataset_of(fields | {"CommandDataSetType": 0x0101}), True, True)
    return encode(dataset_of({"CommandGroupLength": len(body)}), True, True) + body


ACCEPT = pdu(
    2,
    b"\0\1\0\0"
    + b"PACS".ljust(16)
    + b"NODE".ljust(16)
    + bytes(32)
    + item(0x10, b"1.2.840.10008.3.1.1.1")
    + item(0x21, b"\1\0\0\0" + item(0x40, ExplicitVRLittleEndian.encode()))
    + item(0x50, item(0x51, bytes(4))),
)
SUCCESS = command(CommandField=0x8001, MessageIDBeingRespondedTo=1, Status=0)


def peer(port):
    return Peer(HOST, port, "PACS", "NODE", 10)


@pytest.fixture
def files(tmp_path):
    return [(uid, path.read_bytes()) for uid, path in make_files(tmp_path, (1, 8, 8)).items()]


def send(files, *replies):
    with parrot(*replies) as port:
        return list(store(peer(port), files))


def test_an_answer_may_come_in_fragments(files):
    [answer] = send(files, ACCEPT, fragments(SUCCESS[:7], SUCCESS[7:]))
    assert (answer.uid, answer.status) == (files[0][0], 0)


@pytest.mark.parametrize(
    "fields",
    [
        {"CommandField": 0x8001, "MessageIDBeingRespondedTo": 2, "Status": 0},
        {"CommandField": 0x8001, "MessageIDBeingRespondedTo": 1},
        {"CommandField": 0x0001, "MessageID": 1},
    ],
    ids=["to another request", "without a status", "a request"],
)
def test_a_wrong_answer_is_never_success(files, fields):
    with pytest.raises(PeerError):
        send(files, ACCEPT, fragments(command(**fields)))


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (pdu(3, b"\0\1\1\7"), RejectedError, "correct ae_title"),
        (pdu(3, b"\0\1\1\3"), RejectedError, "register the AE title NODE"),
        (pdu(3, b"\0\2\1\1"), UnreachableError, "for now"),
        (pdu(3, b"\0\1\3\2"), UnreachableError, "for now"),
        (pdu(7, bytes(4)), UnreachableError, "aborted"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", UnreachableError, "does not speak DICOM"),
        (b"\2\0\xff\xff\xff\xff", UnreachableError, "a reply of more than"),
        (b"", UnreachableError, "closed the connection"),
    ],
)
def test_each_refusal_says_whether_to_wait_and_what_to_change(files, reply, kind, words):
    with pytest.raises(kind, match=words):
        send(files, reply)


def test_a_rejection_counts_even_if_the_connection_ends_before_the_caller_looks():
    late = evt.EVT_REQUESTED, lambda event: event.assoc.dul.join(60)
    with parrot(pdu(3, b"\0\1\1\7")) as port, pytest.raises(RejectedError, match="ae_title"):
        Association(peer(port), MRImageStorage, [late])


@pytest.mark.filterwarnings("ignore")
def test_damaged_replies_raise_nothing_but_peer_errors(files):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        replies = [bytearray(ACCEPT), bytearray(fragments(SUCCESS))]
        damaged = rng.choice(replies)
        for _ in range(3):
            damaged[rng.choice([0, *range(6, len(damaged))])] = rng.randrange(256)
        try:
            send(files, *replies)
        except PeerError:
            refused += 1
    assert refused > 100


@contextmanager
def trickler(*replies):
    """The port of a server whose last reply is a PDU that comes a byte at a time, without end."""

    def serve():
        with suppress(OSError), server.accept()[0] as connection:
            for reply in replies:
                connection.recv(2**20)
                connection.sendall(reply)
            while not done.wait(0.05):
                connection.sendall(b"\0")

    done = threading.Event()
    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
        done.set()


@pytest.mark.parametrize("replies", [[b"\2\0\0\1\0\0"], [ACCEPT, b"\4\0\0\1\0\0"]])
def test_a_peer_that_trickles_is_cut_off_and_leaves_no_thread(files, replies):
    with trickler(*replies) as port, pytest.raises(PeerError, match="within 1 s"):
        list(store(Peer(HOST, port, "PACS", "NODE", 1), files))
    assert not any(isinstance(thread, DULServiceProvider) for thread in threading.enumerate())


def test_a_repeated_answer_does_not_count_for_the_next_image(files):
    with parrot(ACCEPT, fragments(SUCCESS) * 2, b"") as port:
        answers = store(peer(port), files * 2)
        assert next(answers).is_stored
        with pytest.raises(PeerError):
            next(answers)


def test_nagles_algorithm_is_off(tmp_path):
    with Storescp(tmp_path) as pacs, Association(peer(pacs.port), MRImageStorage) as association:
        assert association.dul.socket.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
