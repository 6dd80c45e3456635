import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import ndimage

from recon_core.evaluation import lesions
from recon_core.evaluation.cases import PAPER_MASKS, Case, make_mask
from recon_core.evaluation.simulated import held_out_slices
from recon_core.physics.fourier import crop
from recon_core.training.corpus import split_by_subject
from recon_core.types import Slice
from tests.research import head_case

skimage = pytest.importorskip("skimage.metrics")
from recon_core.evaluation.metrics import Reference  # noqa: E402


@pytest.fixture(scope="module")
def truth():
    return head_case((64, 56)).truth * 300


def noisy(image, sigma):
    return image + np.random.default_rng(0).normal(0, sigma, image.shape).astype(np.float32)


@pytest.mark.parametrize("name", [*PAPER_MASKS, "random4"])
def test_a_mask_has_its_acceleration_and_a_full_centre(name):
    mask = np.broadcast_to(make_mask(name, (320, 256)), (320, 256))
    centre_on_top = 1.3 if name.startswith("uniform") else 1.001
    assert 1 <= mask.mean() * int(name[-1]) <= centre_on_top
    assert crop(mask, 12, 12).all()
    assert (mask == mask[:, :1]).all() != name.startswith("2d")


def test_added_noise_is_in_the_data_and_in_the_covariance():
    head = head_case()
    case = Case("", "", head.kspace, np.zeros((4, 4), np.complex64))
    clean, scan = case.measure("uniform2"), case.measure("uniform2", 0.05)
    added = (scan.kspace - clean.kspace)[clean.kspace != 0]
    assert added.real.std() == pytest.approx(0.05 * np.percentile(case.truth, 99), rel=0.05)
    assert np.diag(scan.noise) == pytest.approx([added.var()] * 4, rel=0.1)


def test_whole_image_scores_are_scikit_images(truth):
    image, reference = 0.9 * noisy(truth, 5), Reference(truth, whole_image=True)
    pair, span = (truth, image), {"data_range": truth.max()}
    assert reference.psnr(image) == pytest.approx(skimage.peak_signal_noise_ratio(*pair, **span))
    assert reference.ssim(image) == pytest.approx(
        skimage.structural_similarity(*pair, **span), 1e-4
    )


def test_object_scores_ignore_scale_and_air(truth):
    reference, image = Reference(truth), noisy(truth, truth.max() / 100)
    assert reference.psnr(image) == pytest.approx(40, abs=0.2)
    assert 0.5 < reference.region.mean() < 0.8
    assert reference.psnr(7 * np.where(reference.region, image, 1e3)) == pytest.approx(
        reference.psnr(image)
    )


def test_lpips_agrees_with_torchmetrics(truth, tmp_path, monkeypatch):
    theirs = pytest.importorskip("torchmetrics.functional.image.lpips")
    from recon_core.evaluation import lpips

    torch.manual_seed(0)
    layers, inputs = [], 3
    for group, width in zip(lpips.GROUPS, (64, 128, 256, 512, 512), strict=True):
        for _ in group:
            layers += [torch.nn.Conv2d(inputs, width, 3, padding=1), torch.nn.ReLU()]
            torch.nn.init.kaiming_normal_(layers[-2].weight)
            inputs = width
        layers.append(torch.nn.MaxPool2d(2))
    features = torch.nn.Sequential(*layers)
    monkeypatch.setattr(theirs, "_get_tv_model_features", lambda *_, **__: features)
    pair = [image.clip(0, 300) / 300 for image in (noisy(truth, 20), truth)]
    rgb = [torch.from_numpy(image).expand(1, 3, -1, -1) for image in pair]
    expected = theirs._NoTrainLpips(net="vgg")(*rgb, normalize=True).item()

    weights = {f"features.{name}": value for name, value in features.state_dict().items()}
    save_file(weights, tmp_path / "vgg")
    ours = lpips.Lpips(tmp_path / "vgg", torch.device("cpu"))
    assert ours(*pair) == pytest.approx(expected, rel=1e-3)
    assert ours(pair[0], pair[0]) == 0 < expected


def test_lesions_lie_apart_and_in_tissue():
    tissue = np.pad(np.full((100, 100), 0.5, np.float32), 30)
    placed = lesions.place_lesions(tissue, np.random.default_rng(0))
    change = lesions.with_lesions(tissue, placed) - tissue
    assert ndimage.label(change)[1] == len(placed) == 12 and not change[tissue == 0].any()
    for one in placed:
        assert change[one.row, one.column] == pytest.approx(one.contrast)
        assert one.surviving_share(0.3 * change, change) == pytest.approx(0.3)
    blurred = ndimage.gaussian_filter(change, 1)
    kept = {one.diameter: one.surviving_share(blurred, change) for one in placed}
    assert kept[2] < kept[4] < kept[8] < 1


def test_only_a_spot_that_the_truth_lacks_is_false():
    plain = np.full((64, 64), 0.5, np.float32)
    spots = [lesions.Lesion(20, 20, 4, 0.1), lesions.Lesion(40, 44, 4, -0.1)]
    spotted, everywhere = lesions.with_lesions(plain, spots), plain > 0
    assert lesions.false_spots(spotted, plain, everywhere) == 2
    assert lesions.false_spots(spotted, spotted, everywhere) == 0
    assert lesions.false_spots(plain, spotted, everywhere) == 0
    assert lesions.false_spots(spotted, plain, ~everywhere) == 0


def test_test_slices_are_of_subjects_that_training_never_sees():
    slices = [Slice(np.ones((2, 2)), f"s{n // 3}", "ab"[n // 60]) for n in range(120)]
    chosen, trained = held_out_slices(slices, 3), split_by_subject(slices)[0]
    assert [item.anatomy for item in chosen] == ["a", "b", "a"]
    assert not {item.subject for item in chosen} & {item.subject for item in trained}
