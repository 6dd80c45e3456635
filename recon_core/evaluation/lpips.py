"""LPIPS (Zhang et al., 2018) on VGG-16, without torchvision."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from recon_core.evaluation.cases import Magnitude
from recon_core.types import InputError

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
LINEAR_WEIGHTS = "torchmetrics/functional/image/lpips_models/vgg.pth"
GROUPS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
SHIFT, SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)


def download_vgg() -> Path:
    """torchvision's VGG-16 from Hugging Face, or from its cache. Raises OSError without either."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(VGG_REPOSITORY, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(VGG_REPOSITORY, "model.safetensors"))
    except Exception as error:  # The hub passes on the errors of its HTTP client.
        raise OSError(f"{VGG_REPOSITORY} could not be downloaded") from error


class Lpips:
    """The distance between grey images in [0, 1]. Lower is more alike."""

    def __init__(self, vgg: Path, device: torch.device):
        self.device = device
        try:
            with safetensors.safe_open(vgg, "pt", str(device)) as file:
                self.layers = [
                    [
                        [file.get_tensor(f"features.{n}.{part}") for part in ("weight", "bias")]
                        for n in group
                    ]
                    for group in GROUPS
                ]
        except safetensors.SafetensorError as error:
            raise InputError(f"{vgg} does not hold VGG-16: {error}") from error
        path = str(distribution("torchmetrics").locate_file(LINEAR_WEIGHTS))
        linear = torch.load(path, device, weights_only=True)
        self.linear = [linear[f"lin{index}.model.1.weight"] for index in range(len(GROUPS))]
        self._reference: tuple[Magnitude, list[Tensor]] | None = None

    def __call__(self, image: Magnitude, reference: Magnitude) -> float:
        if self._reference is None or not np.array_equal(self._reference[0], reference):
            self._reference = reference, self._features(reference)
        taps = zip(self.linear, self._features(image), self._reference[1], strict=True)
        return sum((weight * (a - b).square()).sum(1).mean().item() for weight, a, b in taps)

    def _features(self, image: Magnitude) -> list[Tensor]:
        shift, scale = torch.tensor([SHIFT, SCALE], device=self.device)[:, None, :, None, None]
        grey = torch.from_numpy(image).to(self.device).clamp(0, 1)
        x = ((2 * grey - 1 - shift) / scale).contiguous(memory_format=torch.channels_last)
        taps: list[Tensor] = []
        for group in self.layers:
            if taps:
                x = functional.max_pool2d(x, 2)
            for weight, bias in group:
                x = functional.conv2d(x, weight, bias, padding=1).relu_()
            taps.append(x / (x.square().sum(1, keepdim=True).sqrt() + 1e-10))
        return taps
