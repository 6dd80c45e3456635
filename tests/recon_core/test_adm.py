import hashlib
from pathlib import Path

import pytest
import torch

from recon_core import reconstruct
from recon_core.prior import adm, adm_import
from recon_core.prior.diffusion import noise_levels
from tests.node.commands import biasrecon
from tests.recon_core.guided_diffusion import Network
from tests.research import accelerated, small_adm

pytest.importorskip("diffusers")


def checkpoint(path, **architecture):
    torch.manual_seed(0)
    network = Network(**architecture).requires_grad_(False)
    for name, value in network.named_parameters():
        value += 0.1 * torch.randn_like(value) * (value.ndim == 1 or "qkv" in name)
    torch.save(network.state_dict(), path)
    return network


def test_the_schedule_is_ddpms():
    assert noise_levels()[[0, 500, 999]].tolist() == pytest.approx([0.01, 3.443, 157.4], rel=1e-3)


@pytest.mark.parametrize(
    "architecture",
    [
        {"widths": (32, 32, 64)},
        {"widths": (32, 64, 64), "blocks": 2, "attention": (1, 2), "outputs": 2},
    ],
)
@torch.no_grad()
def test_an_imported_network_denoises_as_the_original(tmp_path, monkeypatch, architecture):
    monkeypatch.setattr(adm, "network_dtype", lambda _: torch.float32)
    original = checkpoint(tmp_path / "a.pt", head_width=16, **architecture)
    prior = adm_import.import_adm(tmp_path / "a.pt", head_width=16, scale=2.0)
    x, sigma = torch.randn(1, 16, 24, dtype=torch.complex64), noise_levels()[300:301]
    channels = torch.stack([x.real, x.imag], 1) / (1 + sigma**2).sqrt()
    gains = 2 * torch.rand(prior.skips)
    for skip_gains, delta in ((gains * 0 + 1, None), (gains, gains[:, None].expand(-1, 2))):
        noise = torch.complex(*original(channels, 300, skip_gains)[0, :2])
        denoised = 2 * prior(x / 2, sigma / 2, delta)
        torch.testing.assert_close(denoised, x - sigma * noise, atol=2e-4, rtol=0)


def test_the_papers_size_has_every_key_and_shape(monkeypatch):
    with torch.device("meta"):
        weights, fresh = Network(adm.WIDTHS).state_dict(), adm.AdmPrior()
    assert (len(weights), round(sum(map(torch.numel, weights.values())) / 1e5)) == (344, 3614)
    monkeypatch.setattr(adm_import, "_read", lambda _: weights)
    prior = adm_import.import_adm(Path("unread"))
    assert (prior.architecture, prior.skips) == (fresh.architecture, 12)


def test_fpc_has_a_gradient_for_each_band_on_any_size():
    prior, x = small_adm(), torch.randn(2, 19, 27, dtype=torch.complex64)
    delta, sigma = torch.ones(prior.skips, 2, requires_grad=True), torch.tensor([0.1, 1.0])
    denoised = prior(x, sigma, delta)
    denoised.abs().sum().backward()
    assert delta.grad.all()
    torch.testing.assert_close(denoised, prior(x, sigma))


def test_import_then_reconstruct_records_the_hash(tmp_path):
    checkpoint(tmp_path / "a.pt", widths=(32, 32), head_width=16)
    model = tmp_path / "models/knee.safetensors"
    command = ("model", "import", tmp_path / "a.pt", "-o", model, "--head-width", 16)
    result = biasrecon(*command)
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    assert result.status == 0 and digest in result.out and "biasrecon-paper, dds" in result.out
    made = reconstruct(accelerated(shape=(24, 16))[0], "dds", model=model)
    assert made.provenance.model_sha256 == digest
    assert "exists already" in biasrecon(*command).err


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickled_code_is_not_run(tmp_path):
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "a.pt")
    result = biasrecon("model", "import", tmp_path / "a.pt", "-o", tmp_path / "b")
    assert result.status == 1 and "more than tensors" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda w: {"model": w}, "not a flat state dict"),
        (lambda w: {}, "not a DDS-style"),
        (lambda w: {**w, "label_emb.weight": torch.ones(2, 2)}, "label_emb"),
        (lambda w: {k: v for k, v in w.items() if k != "out.0.bias"}, "conv_norm_out.bias"),
        (lambda w: {**w, "out.2.bias": torch.ones(6)}, "6 output channels"),
        (lambda w: {**w, "out.0.bias": w["out.0.bias"] * torch.nan}, "NaN"),
    ],
)
def test_another_network_is_refused_in_one_line(tmp_path, spoil, cause):
    torch.save(spoil(Network((32, 64)).state_dict()), tmp_path / "a.pt")
    result = biasrecon("model", "import", tmp_path / "a.pt", "-o", tmp_path / "b")
    assert result.status == 1 and cause in result.err and result.err.count("\n") == 1
