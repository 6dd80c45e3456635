"""What every HDF5 input shares: it must be sound, and must not reach into other files."""

from collections.abc import Iterator
from contextlib import contextmanager

import h5py
import numpy as np

from adapters.mrd import wire
from adapters.mrd.limits import Limits
from adapters.scan import IncompleteError, RefusedError

# Any other filter would make the library search for a plug-in and load it.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
}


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
