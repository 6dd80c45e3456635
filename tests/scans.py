"""A tiny scan for tests of the node."""

import numpy as np

from adapters.mrd.compose import compose
from adapters.scan import Identity, Protocol
from tests.adapters.mrd.phantoms import coil_kspace, lattice, picture


def small_scan(patient_id="P1", seed=0, slices=2, **described):
    """Twofold accelerated, 32 × 32, 4 coils and no vendor. `described` goes to `compose`."""
    random = np.random.default_rng(seed)
    kspace = np.stack([coil_kspace(picture((32, 32)) * (1 + n / 10), 4) for n in range(slices)])
    kspace += 0.003 * random.standard_normal((*kspace.shape, 2), np.float32).view("c8")[..., 0]
    kspace[:, :, ~lattice(32, 2, 12)] = 0
    described.setdefault("identity", Identity(patient_id, f"Test^{patient_id}" * bool(patient_id)))
    described.setdefault("protocol", Protocol(name="small", measurement_id=f"M{seed}"))
    return compose(kspace, **described)
