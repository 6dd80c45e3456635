"""The inverse problem y = A x + n for a batch of images, in the units that the priors know."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from recon_core.physics.compression import column_coils
from recon_core.physics.encodings import CartesianEncoding, Encoding, cached, entries
from recon_core.physics.fourier import power
from recon_core.types import InputError

EIGENVALUE_CROP = 0.7


@dataclass(frozen=True)
class Problem:
    """Data, and views of it. Axes are as in `encodings`.

    Attributes:
        data: y, as `encoding.sample` gives it.
        eigenvalues: ESPIRiT's, [batch or 1, sets, readout, phase]: near 1 where a set holds signal.
        noise: The σ of the real part of one sample, [batch].
        scale: What brings an image back to the caller's units, [batch].
        indices: Each image's number in its scan. With the seed, it fixes any random numbers.
        is_sequence: Whether the batch is consecutive frames of one slice, which share the maps,
            the noise and the scale. Otherwise its entries are unrelated.
        mixing: What made the virtual coils of the measured, [batch or 1, virtual coils, coils].
        brightness: That of bright tissue, [batch or 1], where heavy noise has put it below 1.
        may_join: Whether the frames of a sequence may correct each other.
    """

    encoding: Encoding
    data: Tensor
    eigenvalues: Tensor
    noise: Tensor
    scale: Tensor
    indices: Sequence[int] = ()
    is_sequence: bool = False
    mixing: Tensor | None = None
    brightness: Tensor | None = None
    may_join: bool = True

    def __len__(self) -> int:
        return len(self.noise)

    def __getitem__(self, index: slice) -> "Problem":
        if len(self.noise[index]) == len(self):
            return self
        return Problem(
            self.encoding[index],
            self.data[index],
            entries(self.eigenvalues, index),
            self.noise[index],
            self.scale[index],
            self.indices[index],
            self.is_sequence,
            None if self.mixing is None else entries(self.mixing, index),
            None if self.brightness is None else entries(self.brightness, index),
            self.may_join,
        )

    @property
    def noise_level(self) -> Tensor:
        """The noise relative to bright tissue."""
        return self.noise if self.brightness is None else self.noise / self.brightness

    @property
    def pixels(self) -> int:
        return self.eigenvalues.shape[-2] * self.eigenvalues.shape[-1]

    @property
    def cartesian(self) -> CartesianEncoding:
        """The encoding, for code that works on a Cartesian one alone."""
        if not isinstance(self.encoding, CartesianEncoding):
            raise InputError("this method needs Cartesian sampling")
        return self.encoding

    @property
    def has_lines(self) -> bool:
        """Whether every column is a problem of its own."""
        return self.encoding.axes == (-1,)

    @cached
    def zero_filled(self) -> Tensor:
        """A^H y."""
        return self.encoding.adjoint(self.data)

    @property
    def column_weights(self) -> Tensor:
        """How much each pixel of each map set counts when a column's virtual coils are chosen."""
        weights = self.eigenvalues**8
        return weights if self.is_sequence else power(self.zero_filled[:, :1]) ** 0.25 * weights

    @cached
    def sample_power(self) -> Tensor:
        """|y|² of each sample of k-space, as the mean over the coils."""
        return power(self.encoding.in_kspace(self.data)).mean(1)

    @cached
    def compressed(self) -> "Problem":
        """With fewer virtual coils, where columns stand alone: few coils see any one of them."""
        keep = column_coils(self.pixels, self.encoding.bands)
        if not self.has_lines or keep >= self.data.shape[1]:
            return replace(self)  # A reference to itself would outlive the batch.
        encoding, data = self.cartesian.compress_columns(self.data, self.column_weights, keep)
        return replace(self, encoding=encoding, data=data, mixing=None)

    def only(self, encoding: Encoding) -> "Problem":
        """The problem of a subset of the samples, such as `encoding.split` gives."""
        return replace(self, encoding=encoding, data=encoding.measured(self.data))

    def columns(self, index: Tensor | slice) -> "Problem":
        """The problem of some readout positions, if it `has_lines`."""
        return replace(
            self,
            encoding=self.cartesian.columns(index),
            data=self.data[..., index, :].contiguous(),
            eigenvalues=self.eigenvalues[..., index, :],
        )

    def cropped(self) -> "Problem":
        """With each map set cut to where it holds signal, as the paper's methods expect it."""
        maps = self.encoding.maps * (self.eigenvalues > EIGENVALUE_CROP)[:, :, None]
        return replace(self, encoding=replace(self.encoding, maps=maps))
