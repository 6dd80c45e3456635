"""Real DICOM programs as peers, each on free ports and reached on 127.0.0.1."""

import io
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pydicom
import pytest
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from tests.programs import free_port, require

HOST = "127.0.0.1"
NODE_AE_TITLE = "BIASRECON"
PLUGINS = Path("/usr/share/orthanc/plugins")


def dcmtk(name):
    """pynetdicom installs programs of the same names, so look beside one that only dcmtk has."""
    return Path(require("dcmdump")).with_name(name)


class Server:
    """A program that runs for the length of a `with`. It can be stopped and started again."""

    ae_title = "PACS"

    def __init__(self, folder):
        self.port = free_port()
        self.folder = Path(folder) / f"{type(self).__name__.lower()}-{self.port}"
        self.folder.mkdir(parents=True)
        self.log = self.folder / "log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                env=os.environ | {"TCP_NODELAY": "1"},
            )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return self.probe()
            except OSError:
                time.sleep(0.05)
        self.stop()
        pytest.fail(f"{self.command[0]} did not start:\n{self.log.read_text()}")

    def probe(self):
        socket.create_connection((HOST, self.port), timeout=10).close()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def address(self, **more):
        """The settings that reach this peer."""
        return {"host": HOST, "port": self.port, "ae_title": self.ae_title, **more}


class Storescp(Server):
    """dcmtk's storescp. `options` may be changed between a stop and a start."""

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.options = options
        self.output = self.folder / "received"
        self.output.mkdir()

    @property
    def command(self):
        return [dcmtk("storescp"), "-v", "-od", self.output, *self.options, str(self.port)]

    def datasets(self):
        return [pydicom.dcmread(path) for path in sorted(self.output.iterdir())]


class Orthanc(Server):
    """Orthanc, with a worklist. It sends commitment reports to `node_port`."""

    def __init__(self, folder, *, dicomweb=False, **configuration):
        program = require("Orthanc")
        super().__init__(folder)
        self.node_port = free_port()
        http_port = free_port()
        self.url = f"http://{HOST}:{http_port}"
        self.orders = self.folder / "orders"
        self.orders.mkdir()
        plugins = ["libModalityWorklists.so", *["libOrthancDicomWeb.so"] * dicomweb]
        for name in plugins:
            if not (PLUGINS / name).exists():
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        self.configuration = {
            "StorageDirectory": "db",
            "IndexDirectory": "db",
            "HttpPort": http_port,
            "HttpThreadsCount": 4,
            "DicomPort": self.port,
            "DicomAet": self.ae_title,
            "DicomCheckCalledAet": True,
            "DefaultEncoding": "Utf8",
            "DicomModalities": {"node": [NODE_AE_TITLE, HOST, self.node_port]},
            "Plugins": [str(PLUGINS / name) for name in plugins],
            "Worklists": {"Enable": True, "Database": "orders"},
            **configuration,
        }
        self.command = [program, "orthanc.json"]

    def start(self):
        (self.folder / "orthanc.json").write_text(json.dumps(self.configuration, default=str))
        super().start()

    def probe(self):
        """Orthanc opens its HTTP port after its DICOM port."""
        socket.create_connection((HOST, self.configuration["HttpPort"]), timeout=10).close()

    def request(self, path, method="GET"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.url + path, method=method), None, 60) as reply:
            return reply.read()

    def json(self, path):
        return json.loads(self.request(path))

    def instances(self):
        return self.json("/instances")

    def datasets(self):
        files = (self.request(f"/instances/{instance}/file") for instance in self.instances())
        return [pydicom.dcmread(io.BytesIO(file)) for file in files]

    def add_order(self, **details):
        return write_order(self.orders, **details)


class Wlmscpfs(Server):
    """dcmtk's worklist. Its replies declare no character set."""

    ae_title = "RIS"

    def __init__(self, folder):
        super().__init__(folder)
        self.orders = self.folder / self.ae_title
        self.orders.mkdir()
        (self.orders / "lockfile").touch()
        self.command = [dcmtk("wlmscpfs"), "-s", "-dfr", "-dfp", self.folder, str(self.port)]


def write_order(folder, modality="MR", day=None, status="SCHEDULED", **attributes):
    """Put an order, given by DICOM keywords, on a worklist. Without a day, it is today's."""
    step, order = Dataset(), Dataset()
    step.Modality, step.ScheduledProcedureStepStatus = modality, status
    step.ScheduledProcedureStepStartDate = day or time.strftime("%Y%m%d")
    order.update({"SpecificCharacterSet": "ISO_IR 192", "StudyInstanceUID": generate_uid(None)})
    order.update({"ScheduledProcedureStepSequence": [step], **attributes})
    order.file_meta = pydicom.FileMetaDataset()
    order.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    order.file_meta.MediaStorageSOPClassUID = "1.2.840.10008.5.1.4.31"
    order.file_meta.MediaStorageSOPInstanceUID = name = generate_uid(None)
    order.save_as(folder / f"{name}.wl", enforce_file_format=True)
    return order


def dciodvfy_errors(path, iod="MRImage"):
    """The validator's error lines. Its exit status misses some of them."""
    run = subprocess.run([require("dciodvfy"), path], capture_output=True, timeout=60)
    lines = run.stderr.decode(errors="replace").splitlines()
    assert iod in lines, lines
    return [line for line in lines if "Error" in line]
