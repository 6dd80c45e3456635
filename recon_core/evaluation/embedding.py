"""t-SNE of the prior's skip features, by depth and Fourier band."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from recon_core.evaluation.cache import Arrays, Cache, key_of
from recon_core.evaluation.cases import Case
from recon_core.evaluation.metrics import object_region
from recon_core.physics.preparation import prepare
from recon_core.prior.adm import AdmPrior
from recon_core.prior.bands import low_band
from recon_core.prior.denoiser import ScorePrior
from recon_core.runtime.reading import read_batch
from recon_core.simulation.fields import complex_normal
from recon_core.types import Measurements

SIGMA, TILE = 0.05, 24
MIN_TISSUE, MIN_TILES = 0.75, 8


@dataclass(frozen=True)
class Embedding:
    """One point [2] per tile of tissue, for one band of one skip, counted from 1.

    `silhouette` is that of the domains among the features themselves: 0 is mixed, 1 is apart. It is
    NaN for a single domain.
    """

    skip: int
    band: str
    points: NDArray[np.float32]
    domains: list[str]
    silhouette: float


@torch.no_grad()
def embeddings(
    prior: ScorePrior | AdmPrior, cases: Sequence[Case], cache: Cache
) -> list[Embedding]:
    """For the shallowest, a middle and the deepest skip. Too few tiles give none."""
    skips = sorted({0, prior.skips // 2, prior.skips - 1})
    features: dict[tuple[int, str], list[Tensor]] = {}
    domains = []
    for case in cases:
        region = torch.from_numpy(object_region(case.truth).T).float()[None, None]
        grid = [max(1, size // TILE) for size in region.shape[2:]]
        tissue = _tiles(region, grid)[:, 0] >= MIN_TISSUE
        domains += [case.domain] * int(tissue.sum())
        carried = _skip_features(prior, case)
        for skip in skips:
            whole = carried[skip].float().cpu()
            low = low_band(whole)
            for band, part in (("low", low), ("high", whole - low)):
                strength = _tiles(part.square(), grid).sqrt()[tissue]
                features.setdefault((skip + 1, band), []).append(strength)
    if len(domains) < MIN_TILES:
        return []
    found = []
    for (skip, band), parts in features.items():
        values = torch.cat(parts).numpy()
        stored = cache.fetch(key_of("t-SNE", values, domains), partial(_embed, values, domains))
        found.append(Embedding(skip, band, stored["points"], domains, stored["silhouette"].item()))
    return found


def _skip_features(prior: ScorePrior | AdmPrior, case: Case) -> list[Tensor]:
    """For the fully sampled image, with noise of σ on it."""
    device = next(prior.parameters()).device
    batch = read_batch(Measurements(case.kspace[None], noise=case.noise))
    clean = prepare(batch, device).zero_filled[:, 0]
    x = clean + SIGMA * complex_normal(np.random.default_rng(0), *clean.shape).to(device)
    sigma = torch.tensor([SIGMA], device=device)
    if isinstance(prior, AdmPrior):
        return prior.skip_features(x, sigma)
    skips: list[Tensor] = []
    hooks = [
        branch.register_forward_hook(lambda _, inputs, output: skips.append(inputs[0] + output))
        for branch in prior.network.encode
    ]
    try:
        prior(x, sigma)
    finally:
        for hook in hooks:
            hook.remove()
    return skips


def _tiles(features: Tensor, grid: list[int]) -> Tensor:
    """The means [tiles, channels] of [1, channels, height, width]."""
    return functional.adaptive_avg_pool2d(features, (grid[0], grid[1]))[0].flatten(1).T


def _embed(features: NDArray[np.float32], domains: list[str]) -> Arrays:
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_score
    from sklearn.preprocessing import scale

    features = scale(features.astype(np.float64))
    points = TSNE(perplexity=min(30, len(features) // 3), random_state=0).fit_transform(features)
    is_defined = 1 < len(set(domains)) < len(domains)
    return {
        "points": points,
        "silhouette": silhouette_score(features, domains) if is_defined else np.nan,
    }
