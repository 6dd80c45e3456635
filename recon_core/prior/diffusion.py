"""The noise schedule of DDPM (Ho et al., 2020), which DDS and the paper use."""

import torch
from torch import Tensor

TIME_STEPS = 1000
BETA_RANGE = (1e-4, 0.02)


def noise_levels() -> Tensor:
    """σ at each time step, for an image that keeps its scale: x = clean + σ · noise."""
    kept = (1 - torch.linspace(*BETA_RANGE, TIME_STEPS, dtype=torch.float64)).cumprod(0)
    return (1 / kept - 1).sqrt().float()
