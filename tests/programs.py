"""Outside programs that tests use as real peers."""

import os
import shutil
import socket

import pytest


def require(name, *folders):
    """The program's path. A missing one skips the test, or fails it in CI."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *folders]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
