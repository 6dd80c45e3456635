"""The paper's network: an ADM U-Net (Dhariwal and Nichol, 2021) that predicts the noise."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recon_core.extras import require_research
from recon_core.prior.bands import scale_bands
from recon_core.prior.denoiser import to_channels, to_complex
from recon_core.prior.diffusion import noise_levels
from recon_core.runtime.device import network_dtype

WIDTHS = (256, 256, 512, 512, 1024, 1024)


class AdmPrior(nn.Module):
    """A `Denoiser` on diffusers' U-Net, with FPC on every skip. The defaults are DDS's knee model.

    Args:
        blocks: Residual blocks per level on the way down.
        attention: The levels, counted from 0, that have attention. The middle always has.
        outputs: The first two are the noise. Any others, a learned variance, are not used.
        scale: The magnitude that bright tissue had in the training images.
    """

    def __init__(
        self,
        widths: Sequence[int] = WIDTHS,
        blocks: int = 1,
        attention: Sequence[int] = (),
        head_width: int = 64,
        outputs: int = 4,
        scale: float = 1.0,
    ):
        super().__init__()
        require_research("diffusers")
        from diffusers import UNet2DModel

        self.architecture = {
            "widths": list(widths),
            "blocks": blocks,
            "attention": list(attention),
            "head_width": head_width,
            "outputs": outputs,
            "scale": scale,
        }
        self.skips, self.multiple = len(widths) * (blocks + 1), 2 ** (len(widths) - 1)
        self.scale = scale
        attends = [level in attention for level in range(len(widths))]
        self.unet: Any = UNet2DModel(
            in_channels=2,
            out_channels=outputs,
            block_out_channels=tuple(widths),
            layers_per_block=blocks,
            down_block_types=[
                "AttnDownBlock2D" if it else "ResnetDownsampleBlock2D" for it in attends
            ],
            up_block_types=[
                "AttnUpBlock2D" if it else "ResnetUpsampleBlock2D" for it in reversed(attends)
            ],
            downsample_type="resnet",
            upsample_type="resnet",
            resnet_time_scale_shift="scale_shift",
            attention_head_dim=head_width,
            attn_norm_num_groups=32,
        )

    def forward(self, x: Tensor, sigma: Tensor, delta: Tensor | None = None) -> Tensor:
        with self._precision(x.device):
            features, embedding, skips = self._encode(x, sigma)
            if delta is not None:
                skips = [scale_bands(*pair) for pair in zip(skips, delta, strict=True)]
            features = self.unet.mid_block(features, embedding)
            for block in self.unet.up_blocks:
                count = len(block.resnets)
                features, skips = block(features, skips[-count:], embedding), skips[:-count]
            output = self.unet.conv_out(self.unet.conv_act(self.unet.conv_norm_out(features)))
        noise = to_complex(output[:, :2, : x.shape[1], : x.shape[2]].float())[:, 0]
        return x - sigma[:, None, None] * noise

    def skip_features(self, x: Tensor, sigma: Tensor) -> list[Tensor]:
        """What each skip carries, from shallow to deep."""
        with self._precision(x.device):
            return self._encode(x, sigma)[2]

    def _encode(self, x: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        sigma = sigma * self.scale
        step = (noise_levels().to(x.device) / sigma[:, None]).log().abs().argmin(1)
        embedding = self.unet.time_embedding(self.unet.time_proj(step))
        gain = self.scale * (1 + sigma**2).rsqrt()
        padding = (0, -x.shape[2] % self.multiple, 0, -x.shape[1] % self.multiple)
        channels = to_channels((gain[:, None, None] * x)[:, None])
        channels = functional.pad(channels, padding, mode="replicate")
        features = self.unet.conv_in(channels.contiguous(memory_format=torch.channels_last))
        skips = [features]
        for block in self.unet.down_blocks:
            features, pushed = block(features, embedding)
            skips += pushed
        return features, embedding, skips

    @staticmethod
    def _precision(device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, torch.bfloat16, network_dtype(device) == torch.bfloat16)
