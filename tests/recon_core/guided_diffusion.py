"""An ADM network under guided-diffusion's key names, written apart from diffusers as its check."""

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, inputs, outputs, embedding, resample=None):
        super().__init__()
        self.resample = resample or nn.Identity()
        first, second = nn.Conv2d(inputs, outputs, 3, 1, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.in_layers = nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), first)
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(embedding, 2 * outputs))
        self.out_layers = nn.Sequential(nn.GroupNorm(32, outputs), nn.SiLU(), nn.Identity(), second)
        self.skip_connection = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x, embedding):
        h = self.in_layers[2](self.resample(self.in_layers[:2](x)))
        scale, shift = self.emb_layers(embedding)[..., None, None].chunk(2, 1)
        h = self.out_layers[1:](self.out_layers[0](h) * (1 + scale) + shift)
        return self.skip_connection(self.resample(x)) + h


class Attention(nn.Module):
    def __init__(self, width, head_width):
        super().__init__()
        self.head_width, self.norm = head_width, nn.GroupNorm(32, width)
        self.qkv, self.proj_out = nn.Conv1d(width, 3 * width, 1), nn.Conv1d(width, width, 1)

    def forward(self, x, _):
        heads = self.qkv(self.norm(x).flatten(2)).unflatten(1, (-1, 3 * self.head_width))
        q, k, v = heads.chunk(3, 2)
        mixed = v @ (k.mT @ q / self.head_width**0.5).softmax(2)
        return x + self.proj_out(mixed.flatten(1, 2)).view_as(x)


class Network(nn.Module):
    def __init__(self, widths, blocks=1, attention=(), head_width=64, outputs=4):
        super().__init__()
        width, wide = widths[0], 4 * widths[0]
        self.time_embed = nn.Sequential(nn.Linear(width, wide), nn.SiLU(), nn.Linear(wide, wide))

        def block(inputs, level):
            attend = [Attention(widths[level], head_width)] if level in attention else []
            return nn.ModuleList([Residual(inputs, widths[level], wide), *attend])

        self.input_blocks = nn.ModuleList([nn.Sequential(nn.Conv2d(2, width, 3, 1, 1))])
        pushed = [width]
        for level, width in enumerate(widths):
            for _ in range(blocks):
                self.input_blocks.append(block(pushed[-1], level))
                pushed.append(width)
            if level < len(widths) - 1:
                down = Residual(width, width, wide, nn.AvgPool2d(2))
                self.input_blocks.append(nn.ModuleList([down]))
                pushed.append(width)
        ends = [Residual(width, width, wide) for _ in range(2)]
        self.middle_block = nn.ModuleList([ends[0], Attention(width, head_width), ends[1]])
        self.output_blocks = nn.ModuleList()
        for level in reversed(range(len(widths))):
            for _ in range(blocks + 1):
                self.output_blocks.append(block(width + pushed.pop(), level))
                width = widths[level]
            if level:
                up = Residual(width, width, wide, nn.Upsample(scale_factor=2))
                self.output_blocks[-1].append(up)
        last = nn.Conv2d(width, outputs, 3, 1, 1)
        self.out = nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), last)

    def forward(self, x, t, skip_gains):
        half = self.time_embed[0].in_features // 2
        angles = t * 10000 ** -(torch.arange(half)[None] / half)
        embedding = self.time_embed(torch.cat([angles.cos(), angles.sin()], 1))

        def run(layers, x):
            for layer in layers:
                x = layer(x, embedding)
            return x

        skips = [self.input_blocks[0](x)]
        for layers in self.input_blocks[1:]:
            skips.append(run(layers, skips[-1]))
        x = run(self.middle_block, skips[-1])
        for layers, gain in zip(self.output_blocks, skip_gains.flip(0), strict=True):
            x = run(layers, torch.cat([x, gain * skips.pop()], 1))
        return self.out(x)
