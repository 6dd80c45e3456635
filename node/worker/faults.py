"""Whose fault an error is. The data's ends a scan, and the node's only makes it wait."""

import errno
import os
from collections.abc import Iterator

import numpy as np

import recon_core
from adapters.scan import IncompleteError, RefusedError
from node.records.states import State
from node.worker.cluster import ClusterAwayError, WorkersLostError
from node.worker.messages import Ended, Postponed
from recon_core.types import Options, SetupError

# What no content of a file can cause.
_STORAGE_ERRORS = {
    *(errno.EACCES, errno.EDQUOT, errno.EEXIST, errno.EIO, errno.EISDIR, errno.EMFILE),
    *(errno.ENFILE, errno.ENOENT, errno.ENOSPC, errno.ENOTDIR, errno.EPERM, errno.EROFS),
    errno.ESTALE,
}


def outcome_of(error: Exception, options: Options) -> Ended | Postponed:
    """What becomes of a scan whose job raised `error`. `options` are the node's defaults."""
    for cause in _chain(error):  # A reader may have taken the node's fault for a damaged file.
        if isinstance(cause, ClusterAwayError):
            return Postponed(str(cause), others_may_pass=isinstance(cause, WorkersLostError))
        if isinstance(cause, SetupError):
            return _setup_fault(options) or Postponed(str(cause), others_may_pass=True)
        if isinstance(cause, OSError) and cause.errno in _STORAGE_ERRORS:
            return storage_fault(cause)
    if isinstance(error, IncompleteError):
        return Ended(State.INCOMPLETE, str(error))
    if isinstance(error, RefusedError):
        return Ended(State.REJECTED, str(error))
    reason = f"the reconstruction raised {_first_line(error)}"
    return _setup_fault(options) or Ended(State.FAILED, reason)


def storage_fault(error: OSError) -> Postponed:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Postponed("the disk is full", others_may_pass=True)
    cause = os.strerror(error.errno or errno.EIO)
    return Postponed(f"{error.filename or 'a file'} cannot be used: {cause}", others_may_pass=True)


def _setup_fault(options: Options) -> Postponed | None:
    """Why no scan at all can be reconstructed, if so. It tries k-space that is known to be good."""
    try:
        recon_core.warm_up(options)
        kspace = np.ones((1, 1, 32, 32), np.complex64)
        recon_core.reconstruct(kspace, "zero-filled", device=options.device)
    except SetupError as error:
        return Postponed(str(error), needs_new_worker=True)
    except Exception as error:
        # One scan may be what breaks the device each time, so it must not stay first.
        reason = f"the device does not work: {_first_line(error)}"
        return Postponed(reason, others_may_pass=True, needs_new_worker=True)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__


def _first_line(error: Exception) -> str:
    message, _, _ = str(error).partition("\n")
    return f"{type(error).__name__}: {message}"
