import subprocess
import sys
import tracemalloc

import h5py
import ismrmrd
import numpy as np
import pytest

from adapters.mrd.header.writer import header_xml
from adapters.mrd.io import hdf5_file
from adapters.mrd.io.files import looks_whole, open_file
from adapters.mrd.io.raw import MemoryScan
from adapters.mrd.limits import DEFAULT_LIMITS, Limits
from adapters.mrd.reader import read_scan
from adapters.scan import IncompleteError, RefusedError
from node.pipeline import describe_file, open_scan
from tests.adapters.mrd.phantoms import coil_kspace, lattice, picture
from tests.adapters.mrd.scanner import encoding, error, flag, frames_of, series_of, space
from tests.programs import require
from tests.scans import small_scan

RAW = small_scan()
KSPACE = series_of(read_scan([RAW]))[0].kspace


def kspace_of(path, **options):
    return series_of(open_scan(path, **options))[0].kspace


@pytest.mark.parametrize("name", ["scan.h5", "scan.mrd"])
@pytest.mark.parametrize("keep_bytes", [0, 1 << 30])
def test_the_kind_is_told_by_content(tmp_path, monkeypatch, name, keep_bytes):
    monkeypatch.setattr(hdf5_file, "_KEEP_BYTES", keep_bytes)
    path = RAW.save(tmp_path / name).rename(tmp_path / "scan.dat")
    np.testing.assert_array_equal(kspace_of(path), KSPACE)
    assert describe_file(path)[0].patient_id == "P1"
    assert looks_whole(path, DEFAULT_LIMITS)


def test_a_stream_of_the_ismrmrd_library_with_every_kind_of_message(tmp_path):
    with ismrmrd.Dataset(RAW.save(tmp_path / "scan.h5"), mode="r") as dataset:
        acquisitions = [dataset.read_acquisition(n) for n in range(len(RAW.heads))]
    with (tmp_path / "stream").open("wb") as file, ismrmrd.ProtocolSerializer(file) as stream:
        stream.serialize(ismrmrd.xsd.CreateFromDocument(RAW.xml))
        stream.serialize("a text")
        stream.serialize(ismrmrd.Waveform.from_array(np.ones((2, 9), np.uint32)))
        stream.serialize(ismrmrd.Image.from_array(np.ones((2, 3, 4, 5), np.complex64)))
        stream.serialize(np.ones((3, 5)))
        for acquisition in acquisitions:
            stream.serialize(acquisition)
    np.testing.assert_array_equal(kspace_of(tmp_path / "stream"), KSPACE)


@pytest.mark.parametrize("arguments", [[], ["-a", "2", "-w", "16", "-C"], ["-a", "2"]])
def test_the_standard_s_own_phantom(tmp_path, arguments):
    program, path = require("ismrmrd_generate_cartesian_shepp_logan"), tmp_path / "phantom.h5"
    subprocess.run([program, "-m", "64", "-n", "0.005", "-o", path, *arguments], check=True)
    with h5py.File(path) as file:
        phantom, coils = (
            file["dataset"][name][0].view(np.complex64) for name in ("phantom", "csm")
        )
    scan = open_scan(path)
    assert not scan.has_orientation
    for frame in frames_of(series_of(scan)[0]):
        assert error(frame, np.abs(phantom) * np.linalg.norm(coils, axis=0)) < 0.1


@pytest.mark.parametrize("name", ["scan.h5", "scan.mrd"])
@pytest.mark.parametrize("lost", [1, 2, 5000])
def test_a_cut_file_is_incomplete(tmp_path, name, lost):
    path = RAW.save(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-lost])
    assert not looks_whole(path, DEFAULT_LIMITS)
    with pytest.raises(IncompleteError):
        open_scan(path)


@pytest.mark.parametrize("name", ["scan.h5", "scan.mrd"])
def test_compressed_readouts(tmp_path, name):
    raw = small_scan()
    raw.heads["flags"] |= np.uint64(flag(53))
    with pytest.raises(RefusedError, match="compressed"):
        open_scan(raw.save(tmp_path / name))


def test_a_file_of_two_scans_gives_neither_unless_one_is_chosen(tmp_path):
    path, other = RAW.save(tmp_path / "two.h5"), small_scan("P2", 1).save(tmp_path / "other.h5")
    with h5py.File(path, "a") as file, h5py.File(other) as source:
        source.copy("dataset", file, "second")
    with pytest.raises(RefusedError, match="2 scans"):
        open_scan(path)
    assert open_scan(path, group="second").identity.patient_id == "P2"


def fastmri(path, kspace):
    matrix = encoding(space((64, 38)), space((32, 32)), lines=(0, 33, 17), factor=(2, 1))
    with h5py.File(path, "w") as file:
        file["kspace"], file["ismrmrd_header"] = kspace, header_xml({"encoding": matrix}).decode()
    return path


@pytest.mark.parametrize(("coils", "step"), [(1, 1), (6, 1), (6, 3)])
def test_fastmri(tmp_path, coils, step):
    truth = picture((32, 32))
    kspace = coil_kspace(np.pad(truth, [(3, 3), (16, 16)]), coils) * lattice(38, step, 14)[:, None]
    kspace[:, :2] = kspace[:, 36:] = 0
    stored = np.stack([kspace, 2 * kspace]).swapaxes(2, 3)
    path = fastmri(tmp_path / "knee.h5", stored[:, 0] if coils == 1 else stored)
    scan = open_scan(path)
    assert not scan.has_orientation
    assert error(frames_of(series_of(scan)[0]), np.stack([truth, 2 * truth])) < 0.06
    streamed = open_file(path, DEFAULT_LIMITS)[0].save(tmp_path / "knee.mrd")
    np.testing.assert_array_equal(kspace_of(streamed), kspace_of(path))


@pytest.mark.parametrize("way", ["group", "data", "soft", "virtual", "storage"])
def test_an_hdf5_file_cannot_make_us_read_another(tmp_path, way):
    other = str(RAW.save(tmp_path / "other.h5"))
    path = RAW.save(tmp_path / "scan.h5")
    with h5py.File(path, "a") as file:
        if way == "group":
            del file["dataset"]
            file["dataset"] = h5py.ExternalLink(other, "dataset")
        elif way in ("data", "soft"):
            del file["dataset/data"]
            file["dataset/link"] = outside = h5py.ExternalLink(other, "dataset/data")
            file["dataset/data"] = outside if way == "data" else h5py.SoftLink("/dataset/link")
        elif way == "virtual":
            layout = h5py.VirtualLayout((1, 8, 8), np.complex64)
            layout[:] = h5py.VirtualSource(other, "kspace", (1, 8, 8))
            file.create_virtual_dataset("kspace", layout)
        else:
            del file["dataset/xml"]
            file.create_dataset("dataset/xml", (1,), "S64", external=[(other, 0, 64)])
    with pytest.raises(RefusedError, match=r"never (followed|read)"):
        open_scan(path)


@pytest.mark.parametrize(
    "limit",
    [
        {"header_mb": 0.0001},
        {"scan_gb": 1e-5},
        {"readouts": 10},
        {"matrix": 16},
        {"coils": 2},
        {"images": 1},
    ],
)
@pytest.mark.parametrize("name", ["scan.h5", "scan.mrd"])
def test_a_refusal_names_its_limit(tmp_path, name, limit):
    with pytest.raises(RefusedError, match=f"limits.{next(iter(limit))} = "):
        open_scan(RAW.save(tmp_path / name), limits=Limits(**limit))


def claims(tmp_path):
    for size in (b"4096", b"60000"):
        for xml in (
            RAW.xml.replace(b">32<", b">%s<" % size),
            RAW.xml.replace(b"<z>1<", b"<z>%s<" % size).replace(
                b"<slice>",
                b"<kspace_encoding_step_2><maximum>4000</maximum></kspace_encoding_step_2><slice>",
            ),
            RAW.xml.replace(
                b"<reconSpace><matrixSize><x>32", b"<reconSpace><matrixSize><x>" + size
            ),
        ):
            yield MemoryScan(xml, RAW.heads, RAW.data).save(tmp_path / "claim.mrd")
    for rows in (10**6, 10**12):
        with h5py.File(path := RAW.save(tmp_path / f"{rows}.h5"), "a") as file:
            file["dataset/data"].resize((rows,))
        yield path
    with h5py.File(path := tmp_path / "fastmri.h5", "w") as file:
        file.create_dataset("kspace", (30, 32, 2048, 2048), np.complex64, chunks=True)
    yield path


def test_a_small_file_that_claims_much_allocates_nothing(tmp_path):
    for path in claims(tmp_path):
        tracemalloc.start()
        with pytest.raises(RefusedError):
            open_scan(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8e6


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("meas.dat", b"\0" * 99, "siemens_to_ismrmrd"),
        ("a.txt", b"hi", "not an MRD"),
        ("a", b"", "empty"),
    ],
)
def test_other_files(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RefusedError, match=cause):
        open_scan(tmp_path / name)


@pytest.mark.parametrize("start", [b"yardl\x01\0\0\0", b'{"yardl":{"version":1,"schema":'])
def test_mrd_version_2_is_named(tmp_path, start):
    (path := tmp_path / "scan.mrd").write_bytes(start + b'{"protocol":{"name":"Mrd"}}')
    with pytest.raises(RefusedError, match="MRD version 2"):
        open_file(path, DEFAULT_LIMITS)


def test_mrd_version_2_is_named_in_hdf5_too(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_group("Mrd")["$yardl_schema"] = "{}"
    with pytest.raises(RefusedError, match="MRD version 2"):
        open_file(tmp_path / "scan.h5", DEFAULT_LIMITS)


COLLECTING = """
import gc, sys
from pathlib import Path
from adapters.mrd.io.files import open_file
from adapters.mrd.limits import Limits
gc.freeze()
for allocations in range(1, 200):
    gc.disable()
    gc.collect()
    cycle = [open_file(Path(sys.argv[1]), Limits())]
    cycle.append(cycle)
    del cycle
    gc.set_threshold(gc.get_count()[0] + allocations)
    gc.enable()
    open_file(Path(sys.argv[1]), Limits())
"""


def test_closing_an_earlier_handle_of_a_file_at_any_moment_does_not_crash_a_read(tmp_path):
    path = RAW.take(range(4)).save(tmp_path / "scan.h5")
    subprocess.run([sys.executable, "-c", COLLECTING, path], check=True)
