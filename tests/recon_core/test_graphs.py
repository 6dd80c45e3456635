"""torch.fx records as a CUDA graph does: only the inputs' values can change from call to call."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from recon_core.methods.biasrecon import graphs
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.physics.preparation import prepare
from tests.recon_core.scans import batch_of, scan

NEEDS_CUDA = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


def record_by_tracing(function, slots):
    traced = make_fx(function)(*slots)
    return function(*slots), lambda inputs: traced(*inputs)


@pytest.mark.parametrize(
    ("device", "record"),
    [("cpu", record_by_tracing), pytest.param("cuda", graphs.record, marks=NEEDS_CUDA)],
)
@torch.no_grad()
def test_a_replay_follows_its_own_scan_and_fit(monkeypatch, device, record):
    monkeypatch.setitem(graphs.BY_DEVICE, device, graphs.Graphs(record))
    direct = []
    monkeypatch.setattr(graphs, "sample", lambda *all: direct.append(1) or sample(*all))
    torch.manual_seed(0)
    prior = GuidedPrior.new((8, 8), steps=2).to(device)
    prior.network.up[0].kernel.normal_(std=0.1)
    results = []
    for n in range(6):
        kspace, _ = scan((32, 24), 4, noise=0.01 * (1 + n), acceleration=2 + n % 2, seed=n)
        problem = prepare(batch_of(kspace), torch.device(device))
        fit = (2, torch.full((prior.skips, 2), 1 - 0.1 * n, device=device), 1)
        if n == graphs.SIGHTINGS:
            direct.clear()
        results.append(
            (graphs.sample_or_replay(prior, problem, *fit), sample(prior, problem, *fit))
        )
    assert not direct
    for found, expected in results:
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def wrong(function, slots):
    return function(*slots), lambda inputs: function(*inputs) + 1


def failing(function, slots):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("record", [wrong, failing])
def test_a_bad_recording_is_never_used(record, caplog):
    store = graphs.Graphs(record)
    for n in range(6):
        assert store.run("double", lambda x: 2 * x, [torch.tensor([1.0 * n])], True) == 2 * n
    assert caplog.text.count("without a CUDA graph") == 1


def test_only_recurring_small_shapes_are_recorded_and_old_ones_are_dropped():
    recorded = []

    def record(function, slots):
        recorded.append(len(slots[0]))
        return function(*slots), lambda inputs: function(*inputs)

    store = graphs.Graphs(record)
    others = range(3, 3 + graphs.MAX_SHAPES)
    for size in [1, 2] * 5 + [*others] + [1] * 3:
        store.run("copy", torch.clone, [torch.ones(size)], may_record=size != 2)
    assert recorded == [1, 1]
