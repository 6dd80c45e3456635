"""3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), with the matrices of Lavin and Gray (2016).

It needs a quarter of the multiplications, but moves more memory. That pays for wide layers on CPUs
whose widest instructions are AVX2, for which torch has only the direct method in channels last.
"""

import torch
from torch import Tensor
from torch.nn import functional

TILE, PATCH = 4, 6
LEAST_WIDTH = 64
IS_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"


def _on_both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


_INPUT = _on_both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _on_both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
_OUTPUT = _on_both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def pays(x: Tensor, kernel: Tensor) -> bool:
    """For a kernel [outputs, 3, 3, inputs]. Gradients are cheaper by the direct method."""
    is_inference = not (x.requires_grad or kernel.requires_grad)
    is_wide = min(x.shape[1], len(kernel)) >= LEAST_WIDTH
    return IS_AVX2 and x.is_cpu and x.dtype == torch.float32 and is_wide and is_inference


def convolve(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """As `conv2d` with a padding of 1, for a kernel [outputs, 3, 3, inputs]. Channels last."""
    batch, channels, height, width = x.shape
    padding = (0, 0, 1, 1 + -width % TILE, 1, 1 + -height % TILE)
    padded = functional.pad(x.permute(0, 2, 3, 1), padding)
    patches = padded.unfold(1, PATCH, TILE).unfold(2, PATCH, TILE).permute(4, 5, 0, 1, 2, 3)
    rows, columns = patches.shape[3:5]

    spectra = (_INPUT @ patches.reshape(PATCH**2, -1)).view(PATCH**2, -1, channels)
    weights = (_KERNEL / 24**2) @ kernel.flatten(1, 2).transpose(0, 1).flatten(1)
    products = spectra @ weights.view(PATCH**2, -1, channels).mT
    tiles = (_OUTPUT @ products.flatten(1)).view(TILE, TILE, batch, rows, columns, -1)

    image = x.new_empty(batch, rows, TILE, columns, TILE, len(bias))
    torch.add(tiles.permute(2, 3, 0, 4, 1, 5), bias, out=image)
    return image.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)
