"""A node for a test: within the test's process, or as a real `biasrecon serve`."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import select

from adapters.mrd.io.client import send
from node.audit.export import full_record
from node.records.database import Database
from node.records.tables import Scan
from node.service import Service
from node.settings.file import load_settings
from node.worker.job import run_job
from node.worker.messages import Described, Heartbeat
from tests.node.commands import biasrecon
from tests.programs import free_port

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[2]
SERVE = (Path(sys.executable).with_name("biasrecon"), "serve", "--config")


def eventually(condition, seconds=180):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


class InlineWorker:
    """Does the worker's real job in the node's own thread, which spares a test a new torch."""

    def __init__(self, settings):
        self.settings = settings

    def warm_up(self, wanted):
        return Heartbeat()

    def run(self, job, wanted, on_described):
        return run_job(job, self.settings, lambda m: isinstance(m, Described) and on_described(m))

    def kill(self):
        pass


class Site:
    """A configuration file and its data folder. Keywords are the file's keys; None omits one."""

    def __init__(self, folder, pacs=None, commitment=False, **keys):
        folder.mkdir(exist_ok=True)
        self.config = folder / "node.toml"
        self.log = folder / "node.log"
        self.port = free_port()
        self.keys = {
            "data_dir": "data",
            "listener": {"port": self.port},
            "reconstruction": {"method": "zero-filled", "conventional": False},
            "storage": {"min_free_gb": 0},
            "dicom": {"port": getattr(pacs, "node_port", None) or free_port()},
        }
        if pacs:
            address = {"host": HOST, "port": pacs.port, "ae_title": pacs.ae_title}
            self.keys["destinations"] = [{"name": "pacs", "commitment": commitment, **address}]
        self.configure(**keys)

    def configure(self, **keys):
        self.keys |= keys
        lines = (
            f"{key} = {toml(value)}\n" for key, value in self.keys.items() if value is not None
        )
        self.config.write_text("".join(lines))
        self.settings = load_settings(self.config)
        self.data = self.settings.data_dir
        self.database = Database(self.settings)

    @contextmanager
    def inline(self):
        with Service(self.settings, InlineWorker(self.settings)) as service:
            yield service

    def spawn(self, command=SERVE):
        """Starts the node in a process group of its own, and does not wait for it."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, self.config], stderr=log, cwd=ROOT, start_new_session=True
            )

    @contextmanager
    def served(self, command=SERVE):
        self.spawn(command)
        try:
            eventually(self._listens)
            yield self.process
        finally:
            self.kill()

    def kill(self, signal=9):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal)
        return self.process.wait(120)

    def _listens(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def send(self, raw):
        """Streams a scan and gives its id."""
        send(raw, HOST, self.port)
        return max(path.name for path in (self.data / "spool").iterdir())

    def run(self, *arguments):
        return biasrecon(*arguments, "--config", self.config)

    def states(self):
        with self.database.read() as session:
            return dict(session.execute(select(Scan.id, Scan.state)).all())

    def wait(self, scan_id, state):
        """The scan's whole record, once it is in `state`."""
        try:
            eventually(lambda: self.states().get(scan_id) == state)
        except AssertionError:
            raise AssertionError(f"never {state}: {self.run('audit', 'show', scan_id)}") from None
        return self.record(scan_id)

    def record(self, scan_id):
        with self.database.read() as session:
            return full_record(session.get_one(Scan, scan_id))

    def deliver(self, raw, state="delivered"):
        return self.wait(self.send(raw), state)


def uids_of(record):
    return {image["uid"] for series in record["series"] for image in series["images"]}


def uids_in(pacs):
    """Of an `EmbeddedPacs`."""
    return {path.stem for path in pacs.folder.glob("*/*.dcm")}


def events_of(record, kind):
    return [event for event in record["events"] if event["kind"] == kind]
