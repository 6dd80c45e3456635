"""Phase contrast: from the complex images of the flow encodings to magnitude and velocity."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recon_core.types import ImageStack


def measure_flow(stacks: Sequence[ImageStack]) -> list[ImageStack]:
    """Each encoding is compared with the first of its echo. Other stacks pass unchanged.

    With an encoding velocity, the pair becomes its mean magnitude and a velocity. Without one,
    each magnitude stays, and the phase difference is added.
    """
    references = {s.frames[0].echo: s for s in stacks if s.frames[0].flow_encoding == 0}
    result = []
    for stack in stacks:
        first = stack.frames[0]
        if not first.flow_encoding:
            if not first.venc_cm_s:
                result.append(stack)
            continue
        reference = references[first.echo]
        difference = np.angle(stack.pixels * reference.pixels.conj())
        if not first.venc_cm_s:
            step = f"phase of flow encoding {first.flow_encoding + 1} less that of the first"
            label = f"{stack.label} phase difference"
            result += [
                stack,
                stack.after(step, pixels=difference, label=label, kind="phase", unit="rad"),
            ]
            continue
        label = re.sub(r" ?set \d+", "", stack.label).strip()
        mean = (np.abs(stack.pixels) + np.abs(reference.pixels)) / 2
        magnitude = replace(reference, pixels=mean, label=label, kind="magnitude")
        velocity = stack.after(
            f"velocity from the phase difference, with {first.venc_cm_s:g} cm/s at π",
            pixels=difference * np.float32(first.venc_cm_s / np.pi),
            label=f"{label} velocity".strip(),
            kind="velocity",
            unit="cm/s",
        )
        result += [magnitude.after("mean magnitude of the two flow encodings"), velocity]
    return result
