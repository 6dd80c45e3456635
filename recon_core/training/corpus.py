"""Training images, their split by subject, and how often each is drawn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from recon_core.simulation.fields import Rng
from recon_core.simulation.objects import random_shapes
from recon_core.types import InputError, Slice

VALIDATION_SHARE = 0.1
PHANTOM_SHARE, SERIES_SHARE = 0.03, 0.2


def as_tensor(item: Slice) -> Tensor:
    dtype = np.complex64 if np.iscomplexobj(item.image) else np.float32
    return torch.from_numpy(item.image.astype(dtype))


class Corpus:
    """Draws slices so that neither a large anatomy nor a large subject crowds out the others."""

    def __init__(self, slices: Sequence[Slice]):
        self.slices = slices
        per_subject = Counter(item.subject for item in slices)
        anatomies = np.array([item.anatomy for item in slices])
        odds = np.array([per_subject[item.subject] ** -0.5 for item in slices])
        for anatomy, count in Counter(anatomies).items():
            odds[anatomies == anatomy] *= count**0.7 / odds[anatomies == anatomy].sum()
        self.odds = odds / odds.sum()
        self.series = [item for item in slices if item.image.ndim == 3]

    def draw(self, rng: Rng, may_move: bool = False) -> Tensor:
        """A random slice or, rarely, a test phantom. If it may move, at times with its frames."""
        if may_move and self.series and rng.random() < SERIES_SHARE:
            return as_tensor(self.series[rng.integers(len(self.series))])
        if rng.random() < PHANTOM_SHARE:
            return random_shapes(rng)
        image = as_tensor(self.slices[rng.choice(len(self.slices), p=self.odds)])
        return image[rng.integers(len(image))] if image.ndim == 3 else image


def split_by_subject(slices: Sequence[Slice]) -> tuple[list[Slice], list[Slice]]:
    """Training and validation slices. No subject is in both, and no seed changes the split.

    Each anatomy holds out subjects up to a tenth of its slices.
    """
    subjects = Counter(item.subject for item in slices)
    if len(subjects) < 2:
        raise InputError("training needs at least two subjects, so that one can be held out")
    held_out = set()
    for anatomy in sorted({item.anatomy for item in slices}):
        sizes = Counter(item.subject for item in slices if item.anatomy == anatomy)
        room = VALIDATION_SHARE * sizes.total()
        for subject in np.random.default_rng(0).permutation(sorted(sizes)):
            if sizes[subject] <= room:
                held_out.add(subject)
                room -= sizes[subject]
    held_out = held_out or {min(sorted(subjects), key=subjects.__getitem__)}
    return (
        [item for item in slices if item.subject not in held_out],
        [item for item in slices if item.subject in held_out],
    )
