"""The node with a real Dask scheduler and two worker processes, over TLS."""

from pathlib import Path

import pytest
import safetensors
import safetensors.numpy

import recon_core
from tests.certificates import make_certificate
from tests.node.running import Site, events_of, eventually
from tests.node.scans import tiny_scan
from tests.node.worker import dask_peers
from tests.node.worker.dask_peers import HOST, Process
from tests.programs import free_port

pytest.importorskip("distributed")
SLICES = 6


class Cluster:
    def __init__(self, folder, tls):
        self.folder, self.port, self.tls = folder, free_port(), tls
        self.address = f"tls://{HOST}:{self.port}"
        self.keys = "--tls-ca-file", tls["ca"], "--tls-cert", tls["certificate"]
        self.keys += "--tls-key", tls["key"], "--dashboard-address", f"{HOST}:0"
        self.processes = {}

    def start_scheduler(self):
        self._start("scheduler", "scheduler", "--protocol", "tls", "--port", self.port)
        eventually(lambda: self.processes["scheduler"].has_logged("Scheduler at"))

    def need_workers(self, *names):
        for name in set(names) - set(self.processes):
            options = "--no-nanny", "--nthreads", 1, "--preload", dask_peers.__file__
            self._start(name, "worker", self.address, *options)
        eventually(lambda: all(self.processes[name].has_logged("Registered to") for name in names))
        return [self.processes[name] for name in names]

    def kill(self, *names):
        for name in names:
            self.processes.pop(name).kill()

    def _start(self, name, *arguments):
        self.processes[name] = Process(self.folder / name, *arguments, *self.keys)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    certificate, key = make_certificate(folder, "cluster")
    cluster = Cluster(folder, {"ca": certificate, "certificate": certificate, "key": key})
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        cluster.kill(*cluster.processes)


@pytest.fixture
def site(tmp_path, embedded_pacs, cluster, monkeypatch):
    monkeypatch.setattr(
        "recon_core.runtime.execution.CPU_BATCH_PIXELS", 1
    )  # A batch for each tiny slice.
    settings = {"address": cluster.address, **cluster.tls}
    return Site(
        tmp_path / "site", embedded_pacs, cluster=settings, reconstruction={"conventional": False}
    )


def assert_same_as_a_local_run(site, scan_id):
    assert site.run("audit", "replay", scan_id).out == "01-biasrecon: identical\n"


def reasons(site, scan_id):
    return " ".join(e["data"]["reason"] or "" for e in events_of(site.record(scan_id), "state"))


def test_two_workers_give_the_pixels_of_a_local_run(site, cluster):
    workers = cluster.need_workers("a", "b")
    with site.inline():
        record = site.deliver(tiny_scan(slices=SLICES))
    assert all(worker.batches() for worker in workers)
    assert_same_as_a_local_run(site, record["id"])


def test_a_worker_with_other_weights_gets_no_batch(site, cluster, caplog):
    workers = cluster.need_workers("a", "b")
    name = recon_core.warm_up(recon_core.Options()).model_name
    packaged = Path(recon_core.__file__).parent / "weights" / f"{name}.safetensors"
    with safetensors.safe_open(packaged, "numpy") as file:
        metadata = file.metadata()
    tensors = {name: 2 * value for name, value in safetensors.numpy.load_file(packaged).items()}
    own, other = (worker.folder / "weights.safetensors" for worker in workers)
    for file in (own, other):
        safetensors.numpy.save_file(tensors, file, metadata)
    before = workers[1].batches()
    with site.inline():
        scan_id = site.send(tiny_scan(slices=SLICES))
        eventually(lambda: "no usable worker" in site.run("status").out)
        own.unlink()
        site.wait(scan_id, "delivered")
    other.unlink()
    assert workers[1].batches() == before and "refused" in caplog.text
    assert "has other weights" in reasons(site, scan_id)
    assert_same_as_a_local_run(site, scan_id)


def test_a_worker_killed_in_mid_scan_costs_nothing(site, cluster):
    _, victim = cluster.need_workers("a", "b")
    before = victim.batches()
    (victim.folder / "stall").touch()
    with site.inline():
        scan_id = site.send(tiny_scan(slices=SLICES))
        eventually(lambda: victim.batches() > before)
        cluster.kill("b")
        site.wait(scan_id, "delivered")
    assert not reasons(site, scan_id).strip()
    assert_same_as_a_local_run(site, scan_id)


def test_a_scan_on_which_all_workers_die_lets_the_next_one_pass(site, cluster):
    [worker] = cluster.need_workers("a")
    before = worker.batches()
    (worker.folder / "stall").touch()
    with site.inline():
        large = site.send(tiny_scan(slices=SLICES))
        eventually(lambda: worker.batches() > before)
        small = site.send(tiny_scan(1))
        eventually(lambda: site.states().get(small))
        cluster.kill("a")
        (worker.folder / "stall").unlink()
        cluster.need_workers("a")
        runs = [site.wait(scan_id, "delivered")["runs"][0] for scan_id in (small, large)]
    assert runs[0]["started_at"] < runs[1]["started_at"]


def test_a_scan_waits_for_a_scheduler_that_goes_away_and_comes_back(site, cluster):
    [worker] = cluster.need_workers("a")
    before = worker.batches()
    (worker.folder / "stall").touch()
    with site.inline():
        scan_id = site.send(tiny_scan(slices=SLICES))
        eventually(lambda: worker.batches() > before)
        cluster.kill(*cluster.processes)
        eventually(lambda: "cannot be reached" in reasons(site, scan_id))
        cluster.start_scheduler()
        cluster.need_workers("c")
        site.wait(scan_id, "delivered")
    assert "went away" in reasons(site, scan_id) and "died" not in reasons(site, scan_id)
    assert_same_as_a_local_run(site, scan_id)
