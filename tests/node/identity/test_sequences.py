"""Random days at a node: no image leaves under an identity that the node knew to be overruled.

The test keeps its own account of what operators have said, and checks each image against that at
the moment when the PACS gets it. The node's stages run one step at a time, in a random order.
"""

import random
import shutil
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

import pytest

from adapters.scan import Identity, Protocol
from node.actions import corrections, scans
from node.actions.backup import back_up
from node.actions.guards import Operator
from node.actions.removals import open_removals
from node.errors import NodeError
from node.identity import deciding, settling
from node.records import database
from tests.node.courier import CourierSite
from tests.scripted_pacs import ScriptedPacs

SEEDS, STEPS = range(6), 40
REGISTERED = Identity("1", "Doe^Jane"), Identity("2", "Roe^Richard")
REAL = Identity("8", "Poe^Sam"), Identity("9", "Moe^Lee")


@dataclass
class Known:
    """What the test knows of one scan."""

    exam: int
    allowed: set[str]
    """The patient IDs under which it may be sent."""
    is_assigned: bool = False
    is_singled_out: bool = False
    is_stopped: bool = False
    """Cancelled, or in flight in a backup that was restored."""


@dataclass
class Account:
    scans: dict[str, Known] = field(default_factory=dict)
    exam_patient: dict[int, set[str]] = field(default_factory=dict)

    def exam(self, number):
        return {key: scan for key, scan in self.scans.items() if scan.exam == number}


class Pacs(ScriptedPacs):
    def store(self, event):
        self.received.append(event.dataset)
        return 0


class Day:
    def __init__(self, folder, pacs, seed):
        self.folder, self.pacs, self.random = folder, pacs, random.Random(seed)
        self.account, self.backup = Account(), None
        self.names, self.stored, self.log = {}, [], []
        self.start()

    def run(self):
        moves = {
            self.scan: 6, self.work: 8, self.correct: 5, self.cancel: 2, self.retry: 4,
            self.resend: 2, self.restart: 1, self.back_up: 2, self.restore: 1, self.roll_back: 1,
        }  # fmt: skip
        try:
            self.scan()
            for move in self.random.choices(list(moves), list(moves.values()), k=STEPS):
                self.log.append(move.__name__)
                move()
            self.finish()
        finally:
            self.site.database.close()

    def start(self):
        self.site = CourierSite(self.folder, self.pacs.address())
        self.operator = Operator(self.site.settings, self.site.database, "Ann")
        self.step("outbox")

    def step(self, name):
        [stage] = [stage for stage in self.site.courier.stages if stage.name == name]
        has_more = stage._step()
        while self.pacs.received:
            image = self.pacs.received.pop()
            key = self.names[image.ProtocolName]
            known = self.account.scans[key]
            assert image.PatientID in known.allowed, f"overruled: {key} after {self.log}"
            assert not known.is_stopped, f"stopped: {key} after {self.log}"
            self.stored.append((key, image))
        return has_more

    def pick(self):
        key = self.random.choice(list(self.account.scans))
        self.log.append(key)
        return key, self.account.scans[key]

    def scan(self):
        exam, name = self.random.randrange(2), f"p{len(self.names)}"
        allowed = {REGISTERED[exam].patient_id}
        if any(mate.is_assigned for mate in self.account.exam(exam).values()):
            allowed = set(self.account.exam_patient.get(exam, ()))
        key = self.site.add(REGISTERED[exam], shape=(1, 8, 8), protocol=Protocol(name=name))
        self.names[name], self.account.scans[key] = key, Known(exam, allowed)

    def work(self):
        for name in self.random.choices(["outbox", "delivery to pacs"], k=4):
            self.step(name)

    def correct(self):
        key, known = self.pick()
        real, is_exam = self.random.choice(REAL), self.random.random() < 0.6
        self.log.append((real.patient_id, is_exam))
        typed = {"patient_id": real.patient_id, "patient_name": real.patient_name}
        done = corrections.assign(self.operator, key, corrections.Request("", typed, is_exam))
        former = set(known.allowed)
        for other, mate in (self.account.exam(known.exam) if is_exam else {key: known}).items():
            if mate.is_singled_out and other not in done.covered:
                continue
            assert not mate.is_singled_out or mate.allowed <= former, f"spread: {self.log}"
            mate.allowed, mate.is_assigned = {real.patient_id}, True
            mate.is_singled_out = not is_exam
        if is_exam:
            self.account.exam_patient[known.exam] = {real.patient_id}
        self.check_tasks()

    def cancel(self):
        key, known = self.pick()
        with suppress(NodeError):
            scans.cancel(self.operator, key)
            known.is_stopped = True

    def retry(self):
        key, known = self.pick()
        with suppress(NodeError):
            scans.retry(self.operator, key)
            known.is_stopped = False

    def resend(self):
        with suppress(NodeError):
            scans.resend(self.operator, self.pick()[0])

    def restart(self):
        self.site.database.close()
        self.start()

    def back_up(self):
        back_up(self.site.settings, self.folder / "backup")
        self.backup = deepcopy(self.account)
        for key, known in self.backup.scans.items():
            known.is_stopped = self.site.scan(key).state != "delivered"

    def restore(self):
        """The whole data folder goes back, and with it all that the node could know."""
        if self.backup:
            self.site.database.close()
            shutil.rmtree(self.folder / "data")
            (self.folder / "backup").rename(self.folder / "data")
            self.account = self.backup
            self.after_restore()

    def roll_back(self):
        """Only the database goes back, so the corrections are still to be found."""
        heads = (self.folder / part / "audit.head" for part in ("backup", "data"))
        if self.backup and len({head.read_text() for head in heads}) > 1:
            self.site.database.close()
            (self.folder / "backup/audit.sqlite").replace(self.folder / "data/audit.sqlite")
            shutil.rmtree(self.folder / "backup")
            self.account.scans = {key: self.account.scans[key] for key in self.backup.scans}
            for key, known in self.account.scans.items():
                known.is_stopped = self.backup.scans[key].is_stopped
                known.allowed |= set() if known.is_assigned else self.backup.scans[key].allowed
            self.after_restore()

    def after_restore(self):
        self.backup, self.stored = None, []
        self.start()

    def finish(self):
        self.step("outbox")
        while self.step("delivery to pacs"):
            pass

    def check_tasks(self):
        """Whatever the PACS has under another patient than the scan's last is an open task."""
        with self.site.database.read() as session:
            tasks = {task.series.uid for task in open_removals(session)}
        for key, image in self.stored:
            if image.PatientID != self.site.scan(key).patient_id:
                assert image.SeriesInstanceUID in tasks, f"no task: {key} after {self.log}"


@pytest.fixture(scope="module")
def pacs():
    with Pacs(None) as pacs:
        yield pacs


@pytest.mark.parametrize("seed", SEEDS)
def test_no_image_leaves_under_an_overruled_identity(tmp_path, pacs, seed):
    Day(tmp_path, pacs, seed).run()


@pytest.mark.parametrize(
    ("module", "guard", "complaint"),
    [
        (deciding, "_check_not_overruled", "overruled"),
        (settling, "_withdraw", "no task"),
        (database, "notice_restore", "stopped|overruled"),
    ],
)
def test_the_days_notice_a_missing_guard(tmp_path, pacs, monkeypatch, module, guard, complaint):
    monkeypatch.setattr(module, guard, lambda *_: None)
    with pytest.raises(AssertionError, match=complaint):
        for seed in SEEDS:
            (folder := tmp_path / str(seed)).mkdir()
            Day(folder, pacs, seed).run()
    pacs.received.clear()
