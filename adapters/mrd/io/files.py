"""Opening a raw file of any kind. The kind is told by content."""

from pathlib import Path

import h5py

from adapters.mrd.io.fastmri_file import FastMriScan
from adapters.mrd.io.hdf5_file import Hdf5Scan, member, read_xml, refusing_damage
from adapters.mrd.io.raw import RawScan
from adapters.mrd.io.stream_file import StreamScan, read_header
from adapters.mrd.io.wire import Kind
from adapters.mrd.limits import Limits
from adapters.scan import IncompleteError, RefusedError

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_FIRST_MESSAGES = (Kind.CONFIG_FILE.id, Kind.CONFIG_TEXT.id, Kind.HEADER.id)
_CONVERTERS = {
    ".dat": ("Siemens", "siemens_to_ismrmrd"),
    ".7": ("GE", "ge2ismrmrd"),
    ".raw": ("Philips", "philips_to_ismrmrd"),
    ".lab": ("Philips", "philips_to_ismrmrd"),
    ".sin": ("Philips", "philips_to_ismrmrd"),
}
_MAX_GROUPS = 64
_VERSION_2 = "the file is MRD version 2, which is not supported; save it as version 1 (ISMRMRD)"


def kind_of(path: Path) -> str | None:
    """Either "hdf5" or "stream". None for any other file."""
    with path.open("rb") as file:
        start = file.read(len(_HDF5_MAGIC))
    if start == _HDF5_MAGIC:
        return "hdf5"
    return "stream" if start[:2] in _FIRST_MESSAGES else None


def looks_whole(path: Path, limits: Limits) -> bool:
    """False if the file's own structure shows that more is to come. No HDF5 code runs."""
    size, kind = path.stat().st_size, kind_of(path)
    with path.open("rb") as file:
        start = file.read(52)
        file.seek(max(0, size - 64))
        end = file.read()
    if kind == "hdf5":
        at = {0: 40, 1: 44}.get(start[8], 28) if len(start) == 52 else 0
        return size >= int.from_bytes(start[at : at + 8], "little")
    if kind == "stream":
        try:
            StreamScan(path, limits)
        except RefusedError as error:
            # Some copies give the file its full size first, and fill it afterwards.
            return not isinstance(error, IncompleteError) and any(end)
    return any(start) and size >= len(_HDF5_MAGIC)


def why_unreadable(path: Path) -> str:
    """What to do about a file of no known kind. Its suffix only suggests the converter."""
    if not path.stat().st_size:
        return "the file is empty"
    with path.open("rb") as file:
        if file.read(8).startswith((b"yardl", b'{"yardl"')):
            return _VERSION_2
    if known := _CONVERTERS.get(path.suffix.lower()):
        return (
            f"not an MRD or fastMRI file: {known[0]} raw data needs the converter {known[1]}, "
            "run by hand or named under [[watch.converters]]"
        )
    return "not an MRD HDF5, MRD stream or fastMRI file; a vendor's own format needs a converter"


def open_file(path: Path, limits: Limits) -> list[RawScan]:
    """The measurements in a file. Only HDF5 can hold more than one."""
    limits.check("scan_gb", path.stat().st_size, "the file's size")
    if _known_kind(path) == "stream":
        return [StreamScan(path, limits)]
    with refusing_damage():
        file = h5py.File(path, locking=False)
        if member(file, "kspace") is not None:
            return [FastMriScan(file, limits)]
        return [Hdf5Scan(group, name, limits) for name, group in _groups(file).items()]


def read_file_header(path: Path, limits: Limits) -> bytes:
    """The XML header of a file's last measurement, however faulty its readouts are."""
    if _known_kind(path) == "stream":
        with path.open("rb") as stream:
            return read_header(stream, limits)
    with refusing_damage(), h5py.File(path, locking=False) as file:
        if member(file, "kspace") is not None:
            return read_xml(member(file, "ismrmrd_header"), limits)
        return read_xml(member([*_groups(file).values()][-1], "xml"), limits)


def _known_kind(path: Path) -> str:
    if kind := kind_of(path):
        return kind
    raise RefusedError(why_unreadable(path))


def _groups(file: h5py.File) -> dict[str, h5py.Group]:
    if len(file) > _MAX_GROUPS:
        raise RefusedError(f"the HDF5 file has more than {_MAX_GROUPS} groups")
    members = {name: member(file, name) for name in file}
    groups = {
        name: found
        for name, found in members.items()
        if isinstance(found, h5py.Group) and member(found, "xml") is not None
    }
    if any(
        isinstance(found, h5py.Group) and "$yardl_schema" in found for found in members.values()
    ):
        raise RefusedError(_VERSION_2)
    if not groups:
        raise RefusedError(
            "the HDF5 file holds neither an MRD header nor fastMRI kspace; "
            "a GE ScanArchive needs the converter ge2ismrmrd"
        )
    return groups
