import select
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import ismrmrd
import numpy as np
import pytest

from adapters.mrd.io.client import SendError, send
from adapters.mrd.io.wire import Kind, text_message
from adapters.mrd.limits import Limits
from node.errors import NodeError
from node.intake.listener import MrdListener
from node.pipeline import open_scan, reconstruct_scan
from node.settings.intake import Listener
from recon_core.types import Options
from tests.adapters.mrd.scanner import flag
from tests.certificates import make_certificate
from tests.node.commands import biasrecon
from tests.node.intake.ports import (
    answers,
    connect,
    ended,
    exchange,
    listening,
    stream_of,
    wait_for,
)
from tests.programs import free_port
from tests.scans import small_scan

RAW = small_scan()
STREAM = stream_of(RAW)
HEADER = text_message(Kind.HEADER, RAW.xml)
CLOSE = (Kind.CLOSE, b"")


def test_the_receipt_comes_only_once_the_scan_is_queued(spool):
    with listening(spool) as listener:
        reply = send(RAW, "127.0.0.1", listener.port)
        (name,) = spool.ids()
        assert spool[name].ending().state == "queued"
    assert reply.texts == [f"Received as scan {name}"]
    assert spool[name].raw.read_bytes() == STREAM


def test_the_python_client_s_way_gives_the_same_bytes(spool):
    opening = [
        Kind.CONFIG_FILE.id + b"invertcontrast".ljust(1024, b"\0"),
        text_message(Kind.HEADER, RAW.xml + b"\0"),
        text_message(Kind.TEXT, b'{"parameters": {"config": "x"}}\0'),
    ]
    with listening(spool) as listener:
        assert exchange(listener, b"".join(opening) + STREAM[len(HEADER) :])[-1] == CLOSE
    assert ended(spool)[0].raw.read_bytes() == STREAM


def test_waveforms_are_kept(spool):
    parts = [Kind.WAVEFORM.id]
    waveform = ismrmrd.Waveform.from_array(np.ones((2, 9), np.uint32))
    waveform.serialize_into(lambda part: parts.append(bytes(part)))
    stream = HEADER + b"".join(parts) + STREAM[len(HEADER) :]
    with listening(spool) as listener:
        exchange(listener, stream)
    assert ended(spool)[0].raw.read_bytes() == stream
    assert open_scan(ended(spool)[0].raw).slice_count == 2


def test_the_gadgetron_client_s_questions_make_no_scan(spool):
    noise = text_message(Kind.CONFIG_TEXT, b"<gadget>NoiseSummaryGadget</gadget>")
    query = Kind.QUERY.id + struct.pack("<QQQ", 0, 7, 15) + b"gadgetron::info"
    with listening(spool) as listener:
        assert exchange(listener, noise + Kind.CLOSE.id) == [CLOSE]
        (kind, text), close = exchange(listener, query + Kind.CLOSE.id)
    assert (kind, text[:9], close) == (Kind.RESPONSE, b"BiasRecon", CLOSE)
    assert not spool.ids()


def test_a_paused_scanner_is_waited_for_and_delays_no_other(spool):
    with listening(spool) as listener, connect(listener) as slow:
        slow.sendall(STREAM[:9000])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: send(small_scan(seed=n), "127.0.0.1", listener.port), range(4)))
        time.sleep(0.5)
        assert len(spool.uploading) == 1
        slow.sendall(STREAM[9000:])
        assert answers(slow)[-1] == CLOSE
    assert [entry.ending().state for entry in ended(spool, 5)] == ["queued"] * 5


def compressed():
    raw = small_scan()
    raw.heads["flags"][5:] |= np.uint64(flag(54))
    return stream_of(raw)


@pytest.mark.parametrize(
    ("stream", "limits", "state", "cause"),
    [
        (STREAM[:-2], {}, "incomplete", "cut before its close"),
        (STREAM[:9001], {}, "incomplete", "cut before its close"),
        (STREAM[:-2] + b"\x99\x99", {}, "rejected", "unknown message id"),
        (STREAM[:-2] + STREAM, {}, "rejected", "second header"),
        (compressed(), {}, "rejected", "compressed"),
        (HEADER + Kind.TEXT.id + b"\xff" * 4, {}, "rejected", "limits.message_mb"),
        (STREAM, {"scan_gb": 1e-5}, "rejected", "limits.scan_gb"),
        (STREAM, {"readouts": 3}, "rejected", "limits.readouts"),
        (Kind.HEADER.id + b"\xff" * 4, {}, None, "limits.header_mb"),
        (STREAM[len(HEADER) :], {}, None, "before the XML header"),
        (b"GET / HTTP/1.1\r\n\r\n", {}, None, "not an MRD stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_stream_gets_its_cause_and_no_close(spool, stream, limits, state, cause):
    with listening(spool, Limits(**limits)) as listener:
        ((kind, text),) = exchange(listener, stream)
        assert (kind, text[:5]) == (Kind.TEXT, b"ERROR")
        assert cause in text.decode()
        endings = [entry.ending() for entry in ended(spool, bool(state))]
        assert [(e.state, cause in e.reason) for e in endings] == [(state, True)] * bool(state)
        assert exchange(listener, Kind.CLOSE.id) == [CLOSE]


def test_a_refused_stream_is_kept_whole(spool):
    with listening(spool) as listener:
        exchange(listener, compressed())
        assert ended(spool)[0].raw.read_bytes() == compressed()


def test_silence_ends_as_incomplete(spool):
    with listening(spool, idle_s=1) as listener, connect(listener) as client:
        client.sendall(STREAM[:-2])
        ((_, text),) = answers(client)
    assert b"listener.idle_s" in text
    assert ended(spool)[0].ending().state == "incomplete"


def test_a_low_disk_is_no_receipt(spool):
    spool.min_free_bytes = 1 << 60
    with listening(spool) as listener, pytest.raises(SendError, match="disk is low"):
        send(RAW, "127.0.0.1", listener.port)


def test_stopping_cuts_what_is_coming_in(spool):
    with listening(spool) as listener, connect(listener) as client:
        client.sendall(STREAM[:-2])
        wait_for(lambda: spool.uploading)
        listener.stop()
        assert CLOSE not in answers(client)
    assert ended(spool)[0].ending().state == "incomplete"


def test_the_limit_on_connections(spool):
    with listening(spool, connections=1) as listener, connect(listener) as first:
        with connect(listener) as second:
            assert b"listener.connections" in answers(second)[0][1]
        first.sendall(STREAM)
        assert answers(first)[-1] == CLOSE


def test_refusing_a_scanner_for_lack_of_a_slot_is_a_problem_for_a_while(spool, monkeypatch):
    with listening(spool, connections=1) as listener, connect(listener) as idle:
        idle.sendall(HEADER)
        wait_for(lambda: spool.uploading)
        assert listener.refusals is None
        with connect(listener) as scanner:
            answers(scanner)
        assert "listener.connections" in listener.refusals
        monkeypatch.setattr("node.intake.listener.REFUSAL_MEMORY_S", 0)
        assert listener.refusals is None


def test_the_whole_header_has_one_deadline(spool):
    with listening(spool, idle_s=0.5) as listener, connect(listener) as client:
        for byte in HEADER[:100]:
            client.sendall(bytes([byte]))
            if select.select([client], [], [], 0.1)[0]:
                break
        else:
            pytest.fail("the client was never cut off")
        assert b"before the header" in answers(client)[0][1]


def test_only_listed_peers_may_connect(spool):
    with listening(spool, allow=["192.0.2.0/24"]) as listener, pytest.raises(SendError):
        send(RAW, "127.0.0.1", listener.port)
    assert not spool.ids()
    with listening(spool, allow=["127.0.0.1"]) as listener:
        assert send(RAW, "127.0.0.1", listener.port).texts


def test_a_port_in_use_is_one_line(spool):
    with (
        listening(spool) as listener,
        pytest.raises(NodeError, match=r"already in use\): choose .* port$"),
    ):
        MrdListener(Listener(port=listener.port), Limits(), spool, None)


def certificate(folder, name):
    return dict(zip(("certificate", "key"), make_certificate(folder, name), strict=True))


def test_tls_with_client_certificates(spool, tmp_path):
    node, scanner = certificate(tmp_path, "node"), certificate(tmp_path, "scanner")
    with listening(spool, tls=node | {"ca": scanner["certificate"]}) as listener:
        for tls in (None, ssl.create_default_context(cafile=node["certificate"])):
            with pytest.raises(SendError):
                send(RAW, "127.0.0.1", listener.port, tls=tls)
        assert not spool.ids()
        options = ["--port", listener.port, "--ca", node["certificate"]]
        options += ["--certificate", scanner["certificate"], "--key", scanner["key"]]
        path = RAW.save(tmp_path / "scan.h5")
        assert biasrecon("send", path, *options)[0] == 0
        assert ended(spool)[0].raw.read_bytes() == STREAM
        spool.min_free_bytes = 1 << 60
        assert "disk is low" in biasrecon("send", path, *options)[2]


def test_images_come_back_on_the_same_connection(spool, tmp_path):
    made = []

    def reconstruct(name, _):
        made.extend(reconstruct_scan(open_scan(spool[name].raw), Options("zero-filled")))
        return [done.images.save(tmp_path / "images") for done in made][-1].parent

    with listening(spool, wait_for_images=reconstruct, return_images=True) as listener:
        images = send(RAW, "127.0.0.1", listener.port).images
    assert len(images) == 4
    assert len({image.image_series_index for image in images}) == 2
    last = next(
        image for image in images if image.slice and "SENSE" in image.meta["SeriesDescription"]
    )
    pixels = made[1].images.pixels
    np.testing.assert_allclose(last.data[0, 0], pixels[1] / pixels.max() * 4095, atol=0.51)
    assert (tuple(last.position), tuple(last.field_of_view)) == ((0, 0, 2.5), (32, 32, 5))


def test_a_kept_scan_without_images_says_why(spool, tmp_path):
    with listening(spool, wait_for_images=lambda *_: "radial", return_images=True) as listener:
        status, out, err = biasrecon("send", RAW.save(tmp_path / "a"), "--port", listener.port)
    assert (status, "Received" in out, "kept but gave no images: radial" in err) == (1, True, True)


def test_a_noise_measurement_owes_no_images(spool):
    with listening(spool, wait_for_images=lambda *_: "stored", return_images=True) as listener:
        assert not send(RAW, "127.0.0.1", listener.port).errors


def test_send_with_nobody_listening(tmp_path):
    status, _, err = biasrecon("send", RAW.save(tmp_path / "a"), "--port", free_port())
    assert (status, err.count("\n"), "cannot connect" in err) == (1, 1, True)
