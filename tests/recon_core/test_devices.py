import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from recon_core import Measurements, Options, reconstruct, reconstruct_each
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.methods.linear import RegularisedSense
from recon_core.physics.preparation import prepare
from recon_core.prior import denoiser
from recon_core.runtime import batch
from recon_core.runtime.execution import local_executor
from tests.recon_core.scans import psnr, scan


@pytest.mark.parametrize("noise", [None, np.eye(6, dtype=np.complex64)])
def test_no_tensor_is_on_the_wrong_device_and_none_is_read_back(noise):
    """Meta tensors refuse to mix with the CPU's, and have no values for the host to wait for."""
    meta = torch.device("meta")
    problem = prepare(Measurements(scan(slices=2)[0], noise=noise), meta)
    x = sample(GuidedPrior(steps=2).to(meta), problem, torch.ones(3, 2, device=meta), cg_steps=2)
    assert problem.image(x, denoise=True).device == meta


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu():
    kspace, truth = scan((128, 96), 8, slices=3)
    maps = [prepare(Measurements(kspace), torch.device(d)).sense.maps for d in ("cpu", "cuda")]
    # Virtual coils have arbitrary signs, so compare magnitudes.
    difference = (maps[0][:, 0].abs() - maps[1][:, 0].abs().cpu()).amax(1).mT.numpy()
    assert np.abs(difference[truth > 0.15]).max() < 0.01
    on_cpu, on_cuda = (reconstruct(kspace, device=d).image for d in ("cpu", "cuda"))
    assert psnr(on_cuda, np.abs(on_cpu)) > 42


def test_float32_and_bfloat16_agree(monkeypatch):
    kspace, _ = scan()
    images = []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(denoiser, "network_dtype", lambda _, dtype=dtype: dtype)
        images.append(np.abs(reconstruct(kspace, fpc=False, rpa=False).image))
    assert psnr(*images) > 45


def test_running_out_of_memory_halves_the_batch(monkeypatch):
    kspace, _ = scan(slices=5)
    expected, solve = reconstruct(kspace, "sense").image, RegularisedSense.solve

    def small_device(self, batch, *rest):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return solve(self, batch, *rest)

    monkeypatch.setattr(RegularisedSense, "solve", small_device)
    np.testing.assert_allclose(np.abs(reconstruct(kspace, "sense").image), abs(expected), atol=1e-3)


def test_an_executor_gives_the_same_pixels_and_the_thread_count_is_left_alone():
    kspace, _ = scan((200, 180), 4, slices=2)
    threads = torch.get_num_threads()
    local = reconstruct(kspace).image
    assert torch.get_num_threads() == threads
    with local_executor(torch.device("cpu"), 2) as executor:
        np.testing.assert_array_equal(reconstruct(kspace, executor=executor).image, local)
    with ThreadPoolExecutor(1) as executor:  # With other threads per batch, sums round otherwise.
        np.testing.assert_allclose(reconstruct(kspace, executor=executor).image, local, atol=1e-3)


def test_methods_together_share_the_maps_and_give_their_own_pixels(monkeypatch):
    kspace, _ = scan(slices=3)
    methods = ("biasrecon", "sense", "zero-filled")
    alone = [reconstruct(kspace, method) for method in methods]
    prepared = []
    monkeypatch.setattr(
        batch, "prepare", lambda *all: prepared.append(len(all[0])) or prepare(*all)
    )
    together = reconstruct_each(Measurements(kspace), list(map(Options, methods)))
    assert sum(prepared) == 3
    for ours, theirs in zip(together, alone, strict=True):
        np.testing.assert_array_equal(ours.image, theirs.image)
        assert (ours.adaptation, ours.provenance) == (theirs.adaptation, theirs.provenance)


def test_the_loops_compile_for_a_user_who_may_write_nowhere():
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    script = (
        "import torch; from recon_core.prior import tiles, winograd;"
        "winograd.load_for(torch.device('cpu'), torch.float32);"
        "print(tiles.to_images.stats.cache_path, len(tiles.to_images.signatures))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | nowhere)
    assert output.split() == [b"None", b"1"]
