"""A running courier that is fed reconstructed scans directly."""

import time
from contextlib import closing
from dataclasses import asdict
from itertools import count

import pytest
from sqlalchemy import select

from adapters.scan import Protocol, Scanner
from node.delivery.courier import Courier
from node.gate import release
from node.identity.exam import register
from node.records.columns import now
from node.records.database import Database
from node.records.images import images_folder
from node.records.states import State
from node.records.tables import Delivery, Event, Reconstruction, Run, Scan
from recon_core.files import file_sha256
from tests.images import PATIENT, make_images
from tests.node import running

_numbers = count(1)


def stored_run(data_dir, scan_id, made):
    """Saves the series as a scan's first run."""
    rows = []
    for images in made:
        file, facts = images.save(images_folder(data_dir, scan_id, 1)), images.facts
        row = Reconstruction(series_index=facts.index, label=facts.label, outliers=[])
        row.method, row.provenance = facts.provenance.method, asdict(facts.provenance)
        row.file, row.file_sha256 = str(file.relative_to(data_dir)), file_sha256(file)
        row.adaptation, row.timings, row.sampling, row.pixels_sha256 = {}, {}, {}, ""
        rows.append(row)
    run = Run(number=1, started_at=now(), finished_at=now(), software="", has_outlier=False)
    run.settings, run.notes, run.reconstructions = {}, [], rows
    return run


class CourierSite(running.Site):
    """Each destination is a dict of settings, with the name "pacs" unless it gives one."""

    def __init__(self, folder, *destinations, **sections):
        named = [{"name": "pacs"} | entry for entry in destinations]
        super().__init__(folder, destinations=named, **{"reconstruction": None} | sections)
        self.database = Database(self.settings, create=True)
        self.courier = Courier(self.settings, self.database)

    def __enter__(self):
        self.courier.start()
        return self

    def __exit__(self, *_):
        with closing(self.database):
            self.courier.stop()

    def add(
        self, identity=PATIENT, shape=(3, 16, 12), scanner=None, protocol=None, name="mr1", **more
    ):
        """A scan whose AI and SENSE series have just been reconstructed."""
        scanner, protocol = scanner or Scanner(), protocol or Protocol(name="t2_tra")
        scan_id = f"scan-{next(_numbers)}"
        made = [
            make_images(shape, method=method, scanner=scanner, protocol=protocol, **more)
            for method in ("biasrecon", "sense")
        ]
        run = stored_run(self.settings.data_dir, scan_id, made)
        with self.database.write() as session:
            scan = Scan(id=scan_id, state=State.RECONSTRUCTING, run=1, runs=[run])
            scan.scanner, scan.protocol = name, protocol.name
            session.add(scan)
            register(session, scan, identity, scanner, protocol)
            release(session, self.settings, scan)
        self.courier.wake()
        return scan_id

    def run(self, *arguments):
        output = super().run(*arguments)
        self.courier.wake()
        return output

    def scan(self, scan_id):
        with self.database.read() as session:
            scan = session.get_one(Scan, scan_id)
            session.refresh(scan, ["identity", "series"])
            return scan

    def deliveries(self, destination="pacs"):
        with self.database.read() as session:
            rows = select(Delivery).filter_by(destination=destination).order_by(Delivery.id)
            deliveries = session.scalars(rows).all()
            for delivery in deliveries:
                session.refresh(delivery, ["images"])
            return deliveries

    def events(self, kind):
        with self.database.read() as session:
            return session.scalars(select(Event).filter_by(kind=kind).order_by(Event.number)).all()

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            if time.monotonic() > deadline:
                deliveries = [(row.state, row.error) for row in self.deliveries()]
                troubles = [stage.trouble for stage in self.courier.stages]
                states = [event.data for event in self.events("state")]
                pytest.fail(f"timed out: {deliveries} {troubles} {states}")
            self.courier.wake()
            self.database.moved.wait(0.1)
            self.database.moved.clear()
        return value

    def reaches(self, scan_id, state):
        return self.until(lambda: (scan := self.scan(scan_id)).state == state and scan)
