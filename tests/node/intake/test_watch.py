import os
import shutil
import sys
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import h5py
import pytest

from adapters.mrd.limits import Limits
from node.intake.listing import Listing
from node.intake.watch import WatchFolder
from node.records.spool import Spool
from node.records.states import IN_PROGRESS
from node.settings.intake import Watch
from tests.node.intake.ports import ended, stream_of, wait_for
from tests.node.running import Site
from tests.node.scans import tiny_scan
from tests.scans import small_scan

STREAM = stream_of(small_scan())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "export").mkdir()
    return tmp_path / "export"


@contextmanager
def watching(folder, spool, limits=None, **settings):
    settings = Watch(path=folder, **{"settle_s": 0.05} | settings)
    watch = WatchFolder(settings, limits or Limits(), spool, spool.folder.parent, proved_whole=set)
    watch.start()
    try:
        yield watch
    finally:
        watch.stop()


def settled(folder, spool):
    """What has been taken, once a file that was written after all others has been."""
    name = f"last-{time.monotonic_ns()}"
    small_scan(name).save(folder / name)
    wait_for(
        lambda: any(
            spool[n].ending() and spool[n].arrival().source.name == name for n in spool.ids()
        )
    )
    return [e for e in ended(spool) if not e.arrival().source.name.startswith("last-")]


def test_old_files_and_odd_names_are_taken_oldest_first_and_stay(folder, spool):
    (folder / "sub folder").mkdir()
    names = ["z", "sub folder/Müller; $(x) [1].h5", os.fsdecode(b"-\xff\n.mrd")]
    for age, name in enumerate(names):
        os.utime(small_scan(seed=age).save(folder / name), (age, age))
    with watching(folder, spool):
        taken = settled(folder, spool)
    assert [e.raw.read_bytes() for e in taken] == [(folder / name).read_bytes() for name in names]
    assert {entry.ending().state for entry in taken} == {"queued"}


def test_content_is_taken_once_through_copies_renames_and_restarts(folder, spool):
    (folder / "a").write_bytes(STREAM)
    with watching(folder, spool):
        ended(spool)
        (folder / "a").rename(folder / "b")
        (folder / "c").write_bytes(STREAM)
        assert len(settled(folder, spool)) == 1
    with watching(folder, spool := Spool(spool.folder.parent)):
        (folder / "c").write_bytes(stream_of(small_scan(seed=1)))
        assert len(settled(folder, spool)) == 2


@pytest.mark.parametrize("name", ["scan.h5", "scan.mrd"])
def test_a_stalled_copy_is_waited_for(folder, spool, tmp_path, name):
    content = small_scan().save(tmp_path / name).read_bytes()
    with watching(folder, spool), (folder / name).open("wb", buffering=0) as file:
        for part in (b"", content[:3], content[3:20000], content[20000:-1]):
            file.write(part)
            assert not settled(folder, spool)
        file.write(content[-1:])
        assert [entry.raw.read_bytes() for entry in settled(folder, spool)] == [content]


def test_a_copy_that_sets_the_size_first_is_waited_for(folder, spool):
    (folder / "scan").write_bytes(STREAM[:20000].ljust(len(STREAM), b"\0"))
    with watching(folder, spool):
        assert not settled(folder, spool)


def test_a_file_that_hdf5_is_still_writing_is_waited_for(folder, spool):
    with h5py.File(small_scan().save(folder / "scan.h5"), "a") as file, watching(folder, spool):
        assert not settled(folder, spool)
        file.close()
        assert len(settled(folder, spool)) == 1


def test_a_copy_that_never_ends_is_taken_at_last(folder, spool):
    (folder / "scan").write_bytes(STREAM[:20000])
    with watching(folder, spool, patience_s=0.2):
        assert ended(spool)[0].raw.read_bytes() == STREAM[:20000]


def test_links_pipes_and_temporary_files_are_left_alone(folder, spool, tmp_path):
    (folder / "link").symlink_to(small_scan().save(tmp_path / "outside"))
    (folder / "loop").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    for name in (".scan.h5.Xy12", "scan.PART", "Thumbs.db", "notes.txt"):
        (folder / name).write_bytes(STREAM)
    with watching(folder, spool, ignore=["*.txt"]):
        assert not settled(folder, spool)


def test_a_share_that_goes_away_and_a_low_disk_only_delay(folder, spool):
    folder.rmdir()
    with watching(folder, spool, delete=True) as watch:
        wait_for(lambda: watch.trouble)
        spool.min_free_bytes = 1 << 60
        folder.mkdir()
        (folder / "scan").write_bytes(STREAM)
        wait_for(lambda: "disk is low" in (watch.trouble or ""))
        assert (folder / "scan").exists()
        spool.min_free_bytes = 0
        assert ended(spool)[0].raw.read_bytes() == STREAM
        wait_for(lambda: not (folder / "scan").exists())


def test_a_folder_that_cannot_be_listed_is_reported_and_delays_no_other(folder, spool, monkeypatch):
    def scandir(path, listing=os.scandir):
        if str(path).endswith("closed"):  # Permissions would not stop root.
            raise PermissionError(13, "Permission denied")
        return listing(path)

    (folder / "closed").mkdir()
    (folder / "scan").write_bytes(STREAM)
    monkeypatch.setattr(os, "scandir", scandir)
    with watching(folder, spool) as watch:
        assert ended(spool)[0].raw.read_bytes() == STREAM
        wait_for(lambda: watch.trouble == "Permission denied")


def test_a_file_past_the_size_limit_is_reported_and_not_deleted(folder, spool):
    (folder / "scan").write_bytes(STREAM)
    with watching(folder, spool, Limits(scan_gb=1e-6), delete=True):
        assert "limits.scan_gb" in ended(spool)[0].ending().reason
    assert (folder / "scan").exists()


def converter(code, **more):
    command = [sys.executable, "-Sc", code, "{input}", "{output}"]
    return [{"pattern": "*.dat", "command": command, **more}]


def test_a_vendor_file_is_refused_and_then_converted_once_there_is_a_converter(folder, spool):
    source = folder / "meas $(touch x) {output};.DAT"
    source.write_bytes(b"vendor" + STREAM)
    with watching(folder, spool):
        (refused,) = settled(folder, spool)
    assert (refused.ending().state, refused.raw.read_bytes()) == ("rejected", source.read_bytes())
    assert "siemens_to_ismrmrd" in refused.ending().reason
    code = """import sys
for number, skip in (('_10.h5', 6), ('_2.h5', 7)):
    open(sys.argv[2][:-3] + number, 'wb').write(open(sys.argv[1], 'rb').read()[skip:])"""
    with watching(folder, spool, converters=converter(code)):
        ended(spool, 4)
        converted = settled(folder, spool)[1:]
    assert [entry.raw.read_bytes() for entry in converted] == [STREAM[1:], STREAM]
    assert source.exists()


@pytest.mark.parametrize(
    ("code", "timeout", "cause"),
    [
        ("raise SystemExit('bad magic')", 60, "status 1: bad magic"),
        ("import time; time.sleep(600)", 0.2, "timeout_s"),
        ("pass", 60, "wrote no file"),
    ],
)
def test_a_converter_that_fails_leaves_the_file_kept_with_the_cause(
    folder, spool, code, timeout, cause
):
    (folder / "meas.dat").write_bytes(b"a vendor's bytes")
    with watching(folder, spool, converters=converter(code, timeout_s=timeout)):
        ended(spool)
        (entry,) = settled(folder, spool)
    assert (entry.ending().state, entry.raw.read_bytes()) == ("rejected", b"a vendor's bytes")
    assert cause in entry.ending().reason


def test_a_converters_last_line_stays_text(folder, spool):
    (folder / "meas.dat").write_bytes(b"a vendor's bytes")
    with watching(folder, spool, converters=converter(r"raise SystemExit('\x1b[2J\x9b31mbad')")):
        reason = ended(spool)[0].ending().reason
    assert reason.isprintable() and reason.endswith("bad")


def test_a_slow_converter_delays_no_other_file(folder, spool, tmp_path):
    (folder / "meas.dat").write_bytes(b"a vendor's bytes")
    code = f"import time; open({str(tmp_path / 'started')!r}, 'w'); time.sleep(600)"
    with watching(folder, spool, converters=converter(code)):
        wait_for((tmp_path / "started").exists)
        (folder / "scan").write_bytes(STREAM)
        assert ended(spool)[0].raw.read_bytes() == STREAM


def test_a_file_past_the_size_limit_is_taken_once_the_limit_is_raised(folder, spool):
    small_scan(slices=9).save(folder / "scan.mrd")
    for _ in range(2):
        with watching(folder, spool, Limits(scan_gb=0.9e-9 * (folder / "scan.mrd").stat().st_size)):
            assert [entry.ending().state for entry in settled(folder, spool)] == ["rejected"]
    with watching(folder, spool):
        assert [entry.ending().state for entry in settled(folder, spool)] == ["rejected", "queued"]


@pytest.fixture
def small_disk(spool, monkeypatch):
    """A disk with `room` bytes above the floor, less what the spool holds."""

    def disk_usage(_):
        used = sum(file.stat().st_size for file in spool.folder.glob("*/raw"))
        return SimpleNamespace(free=spool.min_free_bytes + disk.room - used)

    disk, spool.min_free_bytes = SimpleNamespace(room=2**24), 10**9
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    return disk


def test_a_file_that_does_not_fit_is_not_copied_and_keeps_no_other_out(folder, spool, small_disk):
    (folder / "large").write_bytes(b"large" * 2**23)
    with watching(folder, spool) as watch:
        wait_for(lambda: "disk is low" in (watch.trouble or ""))
        assert not spool.ids()
        assert not settled(folder, spool)
        small_disk.room = 2**26
        assert ended(spool, 2)[1].raw.stat().st_size == 5 * 2**23


def test_a_copy_for_which_the_room_runs_out_leaves_no_part_behind(folder, spool, small_disk):
    small_disk.room = 2**26
    spool.on_change = lambda _: setattr(small_disk, "room", 2**20)
    (folder / "large").write_bytes(b"large" * 2**23)
    with watching(folder, spool):
        assert ended(spool)[0].raw.read_bytes() == b""
        assert len(settled(folder, spool)) == 1


def test_an_hdf5_copy_that_sets_the_size_first_is_waited_for(folder, spool, tmp_path):
    content = small_scan().save(tmp_path / "scan.h5").read_bytes()
    with (folder / "scan.h5").open("wb", buffering=0) as file:
        file.truncate(len(content))
        file.write(content[:20000])
        with watching(folder, spool):
            assert not settled(folder, spool)
            file.write(content[20000:])
            assert [entry.raw.read_bytes() for entry in settled(folder, spool)] == [content]


def test_a_file_is_deleted_only_once_its_scan_has_proved_whole(folder, tmp_path, embedded_pacs):
    watch = {"path": folder, "delete": True, "settle_s": 0.05, "patience_s": 0.2}
    site = Site(tmp_path / "site", embedded_pacs, watch=watch)
    hdf5 = tiny_scan(1).save(tmp_path / "scan.h5").read_bytes()
    (folder / "sized").write_bytes(hdf5[:20000].ljust(len(hdf5), b"\0"))
    (folder / "cut").write_bytes(STREAM[:20000])

    def has_ended(count):
        states = site.states().values()
        return len(states) == count and not IN_PROGRESS.intersection(states)

    with (folder / "held").open("wb", buffering=0) as writer, site.inline():
        writer.write(stream_of(tiny_scan(2)))
        wait_for(lambda: has_ended(3))
        tiny_scan(3).save(folder / "whole.h5")
        wait_for(lambda: not (folder / "whole.h5").exists())
        assert {file.name for file in folder.iterdir()} == {"sized", "cut", "held"}
    with site.inline():
        (folder / "sized").write_bytes(hdf5)
        wait_for(lambda: {file.name for file in folder.iterdir()} == {"cut"})


def test_a_large_folder_is_not_listed_again_until_it_changes(folder, monkeypatch):
    (folder / "today").mkdir()
    clock = SimpleNamespace(monotonic=lambda: 0, thread_time=count().__next__)
    monkeypatch.setattr("node.intake.listing.time", clock)  # Each listing takes a second.
    listing = Listing(Watch(path=folder), folder.parent / "data")
    for name in ("a", "today/b"):
        listing.read()
        assert not listing.is_stale()
        (folder / name).touch()
        os.utime((folder / name).parent, (1, 1))
        assert listing.is_stale()
    listing.read()
    assert len(listing.files) == 2
    clock.monotonic = lambda: 3600
    assert listing.is_stale()
