"""Reading HDF5, which must be sound and must not reach into other files."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import h5py
import numpy as np
from numpy.typing import NDArray

from adapters.mrd.io import wire
from adapters.mrd.io.raw import RawScan, Record
from adapters.mrd.limits import Limits
from adapters.mrd.readouts import COMPRESSED, COMPRESSED_CAUSE, HEAD, Rows, has
from adapters.scan import IncompleteError, RefusedError

# Any other filter would make the library search for a plug-in and load it.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
}
_BLOCK = 256
# A file up to this size is read once and kept. A larger one is read again, piece by piece.
_KEEP_BYTES = 512 << 20
_OPEN_TABLES: WeakValueDictionary[object, h5py.Dataset] = WeakValueDictionary()


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turns the many errors that h5py raises for a damaged file into one refusal."""
    try:
        yield
    except RefusedError:
        raise
    except (OSError, LookupError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        if "truncated file" in str(error):
            raise IncompleteError("the HDF5 file is cut short") from None
        raise RefusedError(f"the HDF5 file is damaged: {' '.join(str(error).split())}") from None


def member(group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset | None:
    """A group's member, if it has one by that name whose data lies in this very file."""
    link = group.get(name, getlink=True)
    if link is None:
        return None
    if not isinstance(link, h5py.HardLink):
        raise RefusedError("the HDF5 file holds a soft or external link, which is never followed")
    found = group[name]
    if isinstance(found, h5py.Dataset):
        if found.is_virtual or found.external:
            raise RefusedError(
                "the HDF5 file keeps data in another file (virtual or external storage), "
                "which is never read"
            )
        settings = found.id.get_create_plist()
        if {settings.get_filter(i)[0] for i in range(settings.get_nfilters())} - _BUILT_IN_FILTERS:
            raise RefusedError("the HDF5 file is compressed with a filter other than gzip or LZF")
    return found


def read_xml(text: h5py.Dataset, limits: Limits) -> bytes:
    if not isinstance(text, h5py.Dataset) or text.size != 1 or text.dtype.kind not in "OS":
        raise RefusedError("the HDF5 file's XML header is not one text")
    limits.check("header_mb", text.dtype.itemsize, "the header")
    xml = bytes(np.ravel(text[...])[0])
    limits.check("header_mb", len(xml), f"a header of {len(xml)} bytes")
    return wire.text_of(xml)


class Hdf5Scan(RawScan):
    """Rows are read whole: asked for one field, HDF5 reads the samples too and leaks them."""

    def __init__(self, group: h5py.Group, name: str, limits: Limits) -> None:
        self.name = name
        self.xml = read_xml(member(group, "xml"), limits)
        table = _open_table(group)
        self._table: h5py.Dataset = table
        self._kept: list[Record] = []
        if table is None:
            self.heads = np.zeros(0, HEAD)
            return
        if not _is_readout_table(table):
            raise RefusedError("the HDF5 file's data is not a table of MRD readouts")
        limits.check("readouts", len(table), f"a scan of {len(table)} readouts")
        file_size = unread = group.file.id.get_filesize()
        heads = [np.zeros(0, HEAD)]
        for start in range(0, len(table), _BLOCK):
            block = table[start : start + _BLOCK]
            heads.append(block["head"].astype(HEAD))
            unread -= _checked_size(heads[-1], block)
            if unread < 0:
                raise RefusedError("the HDF5 file claims more readouts than it stores")
            if file_size <= _KEEP_BYTES:
                self._kept += _records(block)
        self.heads = np.concatenate(heads)

    def records(self, rows: Rows) -> list[Record]:
        if self._kept:
            return [self._kept[row] for row in rows]
        wanted, order = np.unique(rows, return_inverse=True)
        with refusing_damage():
            found = _records(self._table[wanted])
        return [found[index] for index in order]


def _open_table(group: h5py.Group) -> h5py.Dataset | None:
    """A file that is opened twice gets one handle on its readouts.

    HDF5 ties a second handle's data type to the first, and crashes once that one is closed.
    """
    key = group.id.fileno, group.name
    table = _OPEN_TABLES.get(key)
    if table is None and (table := member(group, "data")) is not None:
        _OPEN_TABLES[key] = table
    return table


def _is_readout_table(table: h5py.Dataset) -> bool:
    return (
        isinstance(table, h5py.Dataset)
        and table.ndim == 1
        and set(table.dtype.names or ()) == {"head", "traj", "data"}
        and table.dtype["head"].names == HEAD.names
        and table.dtype["head"].itemsize <= 2 * HEAD.itemsize
        and all(h5py.check_vlen_dtype(table.dtype[name]) == np.float32 for name in ("traj", "data"))
    )


def _records(block: NDArray[np.void]) -> list[Record]:
    return list(zip(block["traj"], block["data"], strict=True))


def _checked_size(heads: NDArray[np.void], block: NDArray[np.void]) -> int:
    """The least number of bytes that these rows take in a file."""
    if has(heads["flags"], COMPRESSED).any():
        raise RefusedError(COMPRESSED_CAUSE)
    samples = heads["number_of_samples"].astype(np.int64)
    floats = {
        "data": 2 * samples * heads["active_channels"],
        "traj": samples * heads["trajectory_dimensions"],
    }
    for name, stated in floats.items():
        if not np.array_equal(stated, list(map(len, block[name]))):
            raise RefusedError("a readout's size is not what its own header says")
    # A row that was never written reads as zeros, and must not count as free.
    return int(np.maximum(4 * sum(floats.values()), 16).sum())
