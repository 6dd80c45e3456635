"""What every reconstruction method offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch

from recon_core.physics.batch import Batch
from recon_core.physics.coil_images import CoilImages
from recon_core.physics.preparation import noise_level
from recon_core.physics.problem import Problem
from recon_core.prior.catalog import METHOD_KINDS, model_path
from recon_core.prior.files import Model, load_model
from recon_core.runtime.device import choose_device, network_dtype
from recon_core.types import AI_METHODS, Adaptation, Options, Provenance, SetupError

# The noise level × √acceleration up to which a prior keeps lesions and draws no false ones.
MAX_NOISE_WITH_ACCELERATION = 0.16


class Reconstructor(ABC):
    """A method, bound to its options, device and model. Several threads may use it at once."""

    needs_maps: ClassVar[bool] = True
    # How many frames before and after a frame it needs, to solve that one at its best.
    neighbours = 0

    def __init__(self, options: Options):
        self.options = options
        self.device = choose_device(options.device)
        self.model: Model | None = None
        if path := model_path(options):
            self.model, kinds = load_model(path, self.device), METHOD_KINDS[options.method]
            if self.model.kind not in kinds:
                raise SetupError(
                    f"{path} is a model of kind '{self.model.kind}', and the method "
                    f"'{options.method}' needs '{' or '.join(kinds)}'"
                )

    @property
    def provenance(self) -> Provenance:
        dtype = network_dtype(self.device) if self.model else torch.float32
        return Provenance(
            method=self.options.method,
            seed=self.options.seed,
            device=torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            precision=str(dtype).removeprefix("torch."),
            torch_version=str(torch.__version__),
            model_name=self.model.name if self.model else None,
            model_sha256=self.model.sha256 if self.model else None,
        )

    def adapt(self, probe: Batch, images: int) -> Adaptation:
        """Learn about a scan of so many images from a few: slices, or one window of frames."""
        return Adaptation(noise_level(probe, self.device))

    def doubt(self, adaptation: Adaptation, acceleration: float) -> str:
        """Why its images of such a scan cannot be trusted, if they cannot."""
        is_beyond = adaptation.noise_level * acceleration**0.5 > MAX_NOISE_WITH_ACCELERATION
        if not (is_beyond and self.options.method in AI_METHODS):
            return ""
        return (
            f"noise of {adaptation.noise_level:.0%} at {acceleration:.1f}-fold acceleration is too "
            "much for the prior, which may draw or hide structure"
        )

    @abstractmethod
    def solve(self, problem: Problem, adaptation: Adaptation) -> CoilImages:
        """Every image of the problem. The caller drops those that were only neighbours."""
