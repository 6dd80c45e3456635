"""A department's morning: a node with a worklist, a PACS and a console, and scans in every state.

The patients are invented, and every scan shows the drawn head.
"""

import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from adapters.dicom.uids import derive_uid
from adapters.mrd.compose import compose
from adapters.mrd.io.client import send
from adapters.mrd.io.raw import MemoryScan
from adapters.pacs.embedded import EmbeddedPacs, EmbeddedWorklist
from adapters.scan import Identity, Protocol, Scanner
from node.actions import accounts, corrections, scans
from node.actions.guards import Operator
from node.demo.run import CONFIG_FILE, demo_settings, free_ports, undersampled, wait_for
from node.records.states import State
from node.service import Service
from node.worker.handle import Worker
from node.worker.messages import Ended, Job, Outcome
from recon_core.types import ComplexArray

USER = "demo"
_CONFIG = """\
data_dir = "node"
listener.port = {listener}
dicom.port = {reports}
console.port = {console}
storage.min_free_gb = 0.1
worklist = {{ host = "{worklist.host}", port = {worklist.port}, ae_title = "{worklist.ae_title}" }}
scanners = [{{ name = "MR1", serial = "1001", orientation_verified = true }}]
rules = [
    {{ protocol = "daily_qa", method = "sense", destinations = ["physics"] }},
    {{ protocol = "field_map", skip = true }},
    {{ protocol = "trial_*", destinations = ["pacs", "trial-archive"] }},
    {{ destinations = ["pacs"] }},
]

[[destinations]]
name = "pacs"
host = "{pacs.host}"
port = {pacs.port}
ae_title = "{pacs.ae_title}"
commitment = true

[[destinations]]
name = "physics"
host = "{pacs.host}"
port = {pacs.port}
ae_title = "{pacs.ae_title}"

# Nothing answers here, to show an outage.
[[destinations]]
name = "trial-archive"
host = "{pacs.host}"
port = {closed}
ae_title = "ARCHIVE"
"""
MR1 = Scanner(vendor="Simulated", model="Head 3T", serial="1001", station="MR1")
MR2 = Scanner(vendor="Simulated", model="Head 1.5T", serial="1002", station="MR2")


def _order(number: int, name: str, born: date, sex: str, study: str) -> Identity:
    uid, accession = derive_uid("demo", number), f"A{2600 + number}"
    patient = Identity(f"DEMO-{number:03}", name, born, sex)
    return replace(patient, accession=accession, study_uid=uid, study_description=study)


QA = _order(1, "Phantom^Daily", date(2020, 1, 1), "O", "Daily QA")
AMARA = _order(2, "Okafor^Amara", date(1971, 4, 12), "F", "MRI brain")
JONAS = _order(3, "Müller^Jonas", date(1958, 11, 3), "M", "MRI brain, follow-up")
MEI = _order(4, "Tanaka^Mei", date(1989, 7, 21), "F", "MRI brain, trial")
RAFAEL = _order(5, "Silva^Rafael", date(1966, 2, 8), "M", "MRI pituitary")
RAFAELA = _order(6, "Silva^Rafaela", date(1994, 9, 30), "F", "MRI brain")
INGRID = _order(7, "Lindqvist^Ingrid", date(1949, 12, 17), "F", "MRI brain, memory clinic")
OMAR = _order(8, "Haddad^Omar", date(1982, 5, 26), "M", "MRI orbits")
NIAMH = _order(9, "O'Connor^Niamh", date(2001, 1, 15), "F", "MRI brain, epilepsy")
ORDERS = QA, AMARA, JONAS, MEI, RAFAEL, RAFAELA, INGRID, OMAR, NIAMH


@dataclass(frozen=True)
class Access:
    address: str
    name: str
    password: str


class _StumblingWorker(Worker):
    """Fails one scan when asked to, so that there is one to retry."""

    fails_next = False

    def run(self, job: Any, *more: Any, **keywords: Any) -> Outcome | None:
        outcome = super().run(job, *more, **keywords)
        if self.fails_next and isinstance(job, Job):
            self.fails_next = False
            return Ended(State.FAILED, "the demo simulated a fault in the reconstruction")
        return outcome


@contextmanager
def running_morning(folder: Path, tell: Callable[[str], None]) -> Iterator[Access]:
    """Fills the new folder `folder`, and keeps all running for the length of the block."""
    now = datetime.now()
    first = max(now - timedelta(hours=2), now.replace(hour=0, minute=0))
    step = (now - first) / len(ORDERS)
    orders = [(order, first + step * index) for index, order in enumerate(ORDERS, 1)]
    with ExitStack() as running:
        pacs = running.enter_context(EmbeddedPacs(folder / "pacs"))
        worklist = running.enter_context(EmbeddedWorklist(orders))
        closed = running.enter_context(socket.socket())  # Bound, so that nobody else can listen.
        closed.bind((pacs.host, 0))
        ports = free_ports("listener", "reports", "console") | {"closed": closed.getsockname()[1]}
        (folder / CONFIG_FILE).write_text(_CONFIG.format(pacs=pacs, worklist=worklist, **ports))
        settings = demo_settings(folder)
        assert settings.console
        worker = _StumblingWorker(settings)
        node = running.enter_context(Service(settings, worker))
        tell("Started a worklist, a PACS and a node")
        access = Access(settings.console.address, USER, secrets.token_urlsafe(12))
        accounts.add_user(node.database, USER, accounts.Role.ADMIN, access.password, USER)
        _Morning(node, worker).play()
        tell("Streamed a morning's scans")
        yield access


class _Morning:
    def __init__(self, node: Service, worker: _StumblingWorker) -> None:
        from recon_core.simulation import head_kspace

        self._node, self._worker = node, worker
        self._head = head_kspace(slices=5, coils=8, shape=(192, 192), noise=0.002)
        self._seeds = count()

    def play(self) -> None:
        node = self._node
        operator = Operator(node.settings, node.database, USER)
        for _ in range(8):
            self._send(self._scan(QA, "daily_qa", slices=1), State.DELIVERED)
        self._send(self._scan(QA, "daily_qa", slices=1, noise=5), State.DELIVERED)
        self._send(self._noise_scan(), State.STORED)
        self._send(self._scan(AMARA, "field_map", slices=1), State.SKIPPED)
        self._send(self._scan(AMARA, "t1_tse_tra", slices=5), State.COMMITTED)
        self._send(self._scan(MEI, "trial_t1_tra"), State.DELIVERING)

        # The last patient's registration was still open when the next one was scanned.
        misfiled = self._send(self._scan(JONAS, "t1_tse_tra"), State.COMMITTED)
        request = corrections.Request(order=OMAR.accession, override=True)
        corrections.assign(operator, misfiled, request)

        cancelled = self._send(self._scan(Identity(), "localizer", slices=1), State.HELD)
        scans.cancel(operator, cancelled, "a test of the table's position")
        self._send(self._scan(NIAMH, "t1_tse_tra", scanner=MR2), State.HELD)
        self._send(_cut_short(self._scan(MEI, "t1_tse_tra_post")), State.INCOMPLETE)
        self._send(_spoiled(self._scan(MEI, "t1_tse_tra_repeat")), State.REJECTED)
        self._worker.fails_next = True
        self._send(self._scan(AMARA, "t1_tse_tra_post", slices=1), State.FAILED)

        # One digit of the ID was mistyped at the scanner.
        mistyped = Identity(RAFAEL.patient_id, RAFAELA.patient_name, RAFAELA.birth_date, "F")
        self._send(self._scan(mistyped, "t1_tse_tra"), State.HELD)
        # A converter that passes no patient.
        for protocol in ("t1_tse_tra", "t1_tse_tra_thin", "t1_tse_tra_post"):
            self._send(self._scan(Identity(), protocol, frame="exam"), State.HELD)

    def _send(self, raw: MemoryScan, state: State) -> str:
        node = self._node
        known = set(node.spool.ids())
        send(raw, node.settings.listener.host, node.listener.port)
        [scan_id] = set(node.spool.ids()) - known
        wait_for(node.database, scan_id, state)
        return scan_id

    def _scan(
        self,
        patient: Identity,
        protocol: str,
        slices: int = 3,
        noise: float = 1,
        scanner: Scanner = MR1,
        frame: str = "",
    ) -> MemoryScan:
        first = (len(self._head) - slices) // 2
        kspace = self._head[first : first + slices]
        frame_uid = derive_uid("demo frame", frame or patient.patient_id or protocol)
        return compose(
            undersampled(kspace + noise * self._noise(kspace.shape)),
            identity=replace(patient, study_uid="", study_description=""),
            scanner=scanner,
            protocol=Protocol(name=protocol, frame_of_reference_uid=frame_uid),
        )

    def _noise_scan(self) -> MemoryScan:
        _, coils, lines, samples = self._head.shape
        raw = compose(
            self._head[:1],
            identity=replace(AMARA, study_uid=""),
            scanner=MR1,
            protocol=Protocol(name="noise_adjustment", measurement_id="noise"),
            noise=self._noise((coils, lines * samples // 16)),
        )
        return raw.take([0])

    def _noise(self, shape: tuple[int, ...]) -> ComplexArray:
        parts = np.random.default_rng(next(self._seeds)).standard_normal((*shape, 2), np.float32)
        return 0.007 * parts.view(np.complex64)[..., 0]


def _cut_short(raw: MemoryScan) -> MemoryScan:
    return raw.take(np.arange(len(raw.heads) // 3))


def _spoiled(raw: MemoryScan) -> MemoryScan:
    return MemoryScan(raw.xml, raw.heads, [np.full_like(readout, np.nan) for readout in raw.data])
