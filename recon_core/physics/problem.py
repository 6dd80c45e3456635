"""The inverse problem y = A x + n for a batch of slices, in the units that the priors know."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from recon_core.physics.compression import column_coils, compression
from recon_core.physics.encodings import Sense
from recon_core.physics.fourier import power, root_sum_of_squares
from recon_core.physics.solvers import conjugate_gradient

EIGENVALUE_CROP = 0.7
# Up to this noise level every measured sample is kept as it is, with its natural texture.
NATURAL_NOISE = 0.012


@dataclass(frozen=True)
class Problem:
    """Slices that share one mask. Axes are as in `operators`.

    Attributes:
        data: y, as `sense.sample` gives it.
        eigenvalues: ESPIRiT's, per map set: near 1 where the set holds signal.
        noise: The σ of the real part of one sample, [batch].
        scale: What brings an image back to the caller's units, [batch].
    """

    sense: Sense
    data: Tensor
    eigenvalues: Tensor
    noise: Tensor
    scale: Tensor

    @property
    def pixels(self) -> int:
        return self.data.shape[-2] * self.data.shape[-1]

    @cached_property
    def zero_filled(self) -> Tensor:
        """A^H y."""
        return self.sense.adjoint(self.data)

    def fit_data(
        self, prior: Tensor | None, gamma: Tensor, steps: int, spread: Tensor | None = None
    ) -> Tensor:
        """P3: the x that lowers γ/2 ‖y − A x‖² + ½ ‖(x − prior) / spread‖², by conjugate gradient.

        γ is [batch] or one number. `spread` is the prior's uncertainty at each pixel, by default 1.
        A prior of None is zero.
        """
        misfit = self.zero_filled if prior is None else self.zero_filled - self.sense.normal(prior)
        damping = (1 / gamma).reshape(-1, 1, 1, 1).to(misfit.dtype)
        weight = torch.ones_like(damping) if spread is None else spread.to(misfit.dtype)
        change = conjugate_gradient(
            lambda u: torch.addcmul(weight * self.sense.normal(weight * u), damping, u),
            weight * misfit,
            steps,
            axes=(1, *self.sense.axes),
        )
        return weight * change if prior is None else torch.addcmul(prior, weight, change)

    def only(self, mask: Tensor) -> "Problem":
        """The problem that a subset of the samples poses."""
        return replace(self, sense=Sense(self.sense.maps, mask), data=self.data * mask)

    def columns(self, index: Tensor | slice) -> "Problem":
        """The problem of some readout positions. Only whole lines allow that."""
        return replace(
            self,
            sense=Sense(self.sense.maps[..., index, :].contiguous(), self.sense.mask),
            data=self.data[..., index, :].contiguous(),
            eigenvalues=self.eigenvalues[..., index, :],
        )

    def compressed(self) -> "Problem":
        """With fewer virtual coils, chosen for each column: few coils see any one column."""
        keep = column_coils(self.pixels)
        if not self.sense.has_lines or keep >= self.data.shape[1]:
            return self
        maps = self.sense.maps.permute(0, 3, 2, 1, 4).contiguous()  # columns, coils, sets, phase
        presence = power(self.zero_filled[:, :1]) ** 0.25 * self.eigenvalues**8
        weighted = maps[..., ::4] * presence.permute(0, 2, 1, 3)[:, :, None, :, ::4]
        mixing = compression(weighted.flatten(-2), keep)
        maps = (mixing @ maps.flatten(-2)).unflatten(-1, maps.shape[-2:]).permute(0, 3, 2, 1, 4)
        data = (mixing @ self.data.transpose(1, 2)).transpose(1, 2)
        return replace(self, sense=Sense(maps.contiguous(), self.sense.mask), data=data)

    def cropped(self) -> "Problem":
        """With each map set cut to where it holds signal, as the other methods expect it."""
        keep = self.eigenvalues > EIGENVALUE_CROP
        return replace(self, sense=Sense(self.sense.maps * keep[:, :, None], self.sense.mask))

    def image(self, x: Tensor, denoise: bool = False) -> Tensor:
        """The final complex image [batch, phase, readout], in the caller's units.

        The measured samples are put back in each coil; the magnitude is then the root sum of
        squares. With `denoise`, noise beyond that of a good scan is left out.
        """
        coils = self.sense.expand(x)
        residual = self.data - self.sense.sample(coils)
        if denoise:
            residual = residual * self._kept_share(residual)
        coils = coils + self.sense.zero_fill(residual)
        phase = (self.sense.maps[:, 0, 0] * x[:, 0]).angle()
        magnitude = root_sum_of_squares(coils) * self.scale[:, None, None]
        return torch.polar(magnitude, phase).mT

    def _kept_share(self, residual: Tensor) -> Tensor:
        """Wiener's gain for each line of each coil, with noise up to `NATURAL_NOISE` as signal."""
        energy = power(residual).sum(2, keepdim=True)
        count = self.sense.mask.expand(residual.shape[-2:]).sum(0)
        excess = (self.noise.reshape(-1, 1, 1, 1) ** 2 - NATURAL_NOISE**2).clamp(min=0)
        return (1 - 2 * excess * count / (energy + 1e-30)).clamp(min=0)
