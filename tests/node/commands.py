"""Runs `biasrecon` within the test's process."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from node.cli import main


class Output(NamedTuple):
    status: int
    out: str
    err: str


def biasrecon(*arguments):
    out, err = io.StringIO(), io.StringIO()
    umask = os.umask(0o022)
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    os.umask(umask)
    return Output(ending.value.code or 0, out.getvalue(), err.getvalue())
