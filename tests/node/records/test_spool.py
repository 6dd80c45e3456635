import hashlib
import json

import pytest

from node.errors import NodeError
from node.records.spool import Origin, Spool

SOURCE = Origin("listener", "127.0.0.1")
SHA256 = hashlib.sha256(b"abcdef").hexdigest()


def test_a_receipt_vouches_for_the_bytes(tmp_path):
    with Spool(tmp_path).begin(SOURCE, b"<xml/>") as upload:
        upload.write(b"abc")
        upload.write(memoryview(b"def"))
        upload.commit()
    spool = Spool(tmp_path)
    entry = spool[upload.id]
    assert spool.ids() == [upload.id] and spool.knows(SHA256)
    assert (entry.raw.read_bytes(), entry.header()) == (b"abcdef", b"<xml/>")
    assert (entry.ending().state, entry.ending().sha256, entry.ending().size) == (
        "queued",
        SHA256,
        6,
    )
    assert entry.arrival().source == SOURCE


def test_data_without_a_commit_is_kept_as_incomplete(tmp_path):
    spool = Spool(tmp_path)
    with pytest.raises(ConnectionError), spool.begin(SOURCE) as upload:
        upload.write(b"abcdef")
        raise ConnectionResetError(104, "Connection reset by peer")
    ending = spool[upload.id].ending()
    assert ending.state == "incomplete" and "reset by peer" in ending.reason
    assert spool[upload.id].raw.read_bytes() == b"abcdef"
    assert not spool.knows(SHA256) and not spool.uploading


def test_a_low_disk_refuses_before_anything_is_written(tmp_path):
    spool = Spool(tmp_path, min_free_bytes=10**18)
    with pytest.raises(OSError, match="min_free_gb"):
        spool.begin(SOURCE)
    assert spool.ids() == []


def test_a_newer_format_is_not_guessed_at(tmp_path):
    spool = Spool(tmp_path)
    with spool.begin(SOURCE) as upload:
        upload.commit()
    file = spool[upload.id].folder / "ending.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(NodeError, match="format 2"):
        spool[upload.id].ending()


def test_a_damaged_receipt_hides_no_other(tmp_path):
    for content in (b"other", b"abcdef"):
        with Spool(tmp_path).begin(SOURCE) as upload:
            upload.write(content)
            upload.commit()
        if content == b"other":
            (Spool(tmp_path)[upload.id].folder / "ending.json").write_text("{")
    assert Spool(tmp_path).knows(SHA256)
