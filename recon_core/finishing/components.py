"""From complex images to what can be shown: their magnitude and, if asked, their phase."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recon_core.types import ImageStack


def add_phase(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    """Each complex stack is followed by its phase, from −π to π."""
    result = []
    for stack in stacks:
        result.append(stack)
        if stack.kind == "complex":
            label, angles = f"{stack.label} phase".strip(), np.angle(stack.pixels)
            step = "phase in radians, against the strongest virtual coil"
            result.append(stack.after(step, pixels=angles, label=label, kind="phase", unit="rad"))
    return result


def take_magnitude(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    return [
        replace(stack, pixels=np.abs(stack.pixels), kind="magnitude")
        if stack.kind == "complex"
        else stack
        for stack in stacks
    ]
