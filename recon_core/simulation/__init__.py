"""Simulated scans, for training, for choosing between models and for the demo."""

from recon_core.simulation.phantom import head_kspace
from recon_core.types import ComplexArray


def demo_kspace() -> ComplexArray:
    """Fully sampled k-space of a drawn head: 3 slices of 224 × 224, with 8 coils."""
    return head_kspace(slices=3, coils=8, shape=(224, 224), noise=0.01)
