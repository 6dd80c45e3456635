import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from recon_core import Measurements, Options, SetupError, jobs, reconstruct, reconstruct_each
from recon_core.methods.biasrecon.network import GuidedPrior
from recon_core.methods.biasrecon.sampler import sample
from recon_core.methods.linear import RegularisedSense
from recon_core.physics.coil_images import coil_images, combine
from recon_core.physics.preparation import prepare
from recon_core.prior import denoiser, unet
from recon_core.prior.catalog import PACKAGED
from recon_core.runtime import device, execution
from recon_core.types import Extent, OutputGrid
from tests.recon_core.scans import batch_of, psnr, scan


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("noise", [None, np.eye(6, dtype=np.complex64)])
def test_no_tensor_is_on_the_wrong_device_and_none_is_read_back(noise, frames):
    """Meta tensors refuse to mix with the CPU's, and have no values for the host to wait for."""
    meta = torch.device("meta")
    problem = prepare(batch_of(scan(slices=2)[0], noise=noise), meta)
    prior = GuidedPrior.new(steps=3).to(meta)
    x = sample(prior, problem, 2, torch.ones(prior.skips, 2, device=meta), frames)
    grid = OutputGrid(Extent(128, 100), Extent(56, 50))
    assert combine(coil_images(problem, x, "medium"), problem.scale, grid).device == meta


def test_a_gpu_that_cannot_be_used_gives_way_to_the_cpu_unless_it_is_named(monkeypatch, caplog):
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(device, "_default_device", device._default_device.__wrapped__)
    assert device.choose_device().type == "cpu"
    assert "cannot use 'cuda'" in caplog.text
    with pytest.raises(SetupError, match="cannot use 'cuda'"):
        device.choose_device("cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu():
    kspace, truth = scan((128, 96), 8, slices=3)
    maps = [prepare(batch_of(kspace), torch.device(d)).encoding.maps for d in ("cpu", "cuda")]
    # Virtual coils have arbitrary signs, so compare magnitudes.
    difference = (maps[0][:, 0].abs() - maps[1][:, 0].abs().cpu()).amax(1).mT.numpy()
    assert np.abs(difference[truth > 0.15]).max() < 0.01
    on_cpu, on_cuda = (reconstruct(kspace, device=d).image for d in ("cpu", "cuda"))
    assert psnr(on_cuda, np.abs(on_cpu)) > 42


def test_float32_and_bfloat16_agree(monkeypatch, tmp_path):
    kspace, _ = scan()
    images = []
    for dtype in (torch.float32, torch.bfloat16):
        for module in (denoiser, unet):
            monkeypatch.setattr(module, "network_dtype", lambda _, dtype=dtype: dtype)
        model = shutil.copy(PACKAGED / "sampler.safetensors", tmp_path / str(dtype))
        images.append(np.abs(reconstruct(kspace, fpc=False, rpa=False, model=model).image))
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


@pytest.mark.parametrize("slices", [1, 2])
def test_pixels_depend_on_neither_the_thread_count_nor_the_executor(slices):
    kspace, _ = scan((200, 180), 4, slices=slices)
    results, before = [], torch.get_num_threads()
    try:
        for threads, executor in ((1, None), (3, None), (2, ThreadPoolExecutor(1))):
            torch.set_num_threads(threads)
            results.append(reconstruct(kspace, executor=executor))
            assert torch.get_num_threads() == threads
            assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == threads
    finally:
        torch.set_num_threads(before)
    for result in results[1:]:
        np.testing.assert_array_equal(result.image, results[0].image)
        assert result.adaptation == results[0].adaptation


@pytest.mark.parametrize(("limit", "batches"), [(1, 1), (500_000, 3)])
def test_what_is_in_flight_on_an_executor_is_bounded_in_bytes(monkeypatch, limit, batches):
    """A batch takes 163 kB here. One is always let through."""
    monkeypatch.setattr(execution, "CPU_BATCH_PIXELS", 1)
    monkeypatch.setattr(execution, "MAX_BYTES_IN_FLIGHT", limit, raising=False)
    steps = []

    class Counting(ThreadPoolExecutor):
        def submit(self, *task):
            steps.append(1)
            return super().submit(*task)

    kspace, _ = scan(slices=8)
    with Counting(1) as executor:
        reconstruct(kspace, "zero-filled", executor=executor, progress=lambda n: steps.append(-n))
    assert np.cumsum(steps).max() == batches


def test_methods_together_share_the_maps_and_give_their_own_pixels(monkeypatch):
    kspace, _ = scan(slices=3)
    methods = ("biasrecon", "sense", "zero-filled")
    alone = [reconstruct(kspace, method) for method in methods]
    prepared = []
    monkeypatch.setattr(jobs, "prepare", lambda *all: prepared.append(len(all[0])) or prepare(*all))
    together = reconstruct_each(Measurements(kspace), list(map(Options, methods)))
    assert sum(prepared) == 3
    for ours, theirs in zip(together, alone, strict=True):
        np.testing.assert_array_equal(ours.image, theirs.image)
        assert (ours.adaptation, ours.provenance) == (theirs.adaptation, theirs.provenance)


def test_the_loops_compile_for_a_user_who_may_write_nowhere():
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    script = (
        "import torch; from recon_core.prior import tiles, winograd;"
        "winograd.load();"
        "print(tiles.to_images.stats.cache_path, len(tiles.to_images.signatures))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | nowhere)
    assert output.split() == [b"None", b"1"]
