"""A real PostgreSQL server on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.programs import free_port, require

PASSWORD = "s3cret/word"


class Postgres:
    def __init__(self):
        self.psycopg = pytest.importorskip("psycopg")
        versions = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        self.programs = Path(require("initdb", *versions)).parent
        self.port = free_port()
        self.count = 0
        # The server refuses to run as root, and no other user can enter pytest's folders.
        self.user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        self._run("initdb", "-N", "-Unode", "-EUTF8", "-Ascram-sha-256", "--pwfile=password")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-t300", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-t300", "-m", "immediate")

    def url(self, name):
        return f"postgresql://node:{PASSWORD.replace('/', '%2F')}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        self.count += 1
        with self.psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE audit{self.count}")
        return self.url(f"audit{self.count}")

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
