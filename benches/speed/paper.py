"""The paper's sampler in eager PyTorch with random weights, padded to 96 positions as published."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoTokenizer, BartModel

WIDTH, DEPTH, HEADS, POSITIONS = 768, 12, 12, 96


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        """`x` and `memory` are `[B, L, W]`, and `bias` broadcasts to `[B, heads, L, L]`."""
        parts = (self.query(x), self.key(memory), self.value(memory))
        query, key, value = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        return self.output(functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.own, self.cross, self.modulation = Attention(), Attention(), nn.Linear(WIDTH, 6 * WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 8 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor, time: Tensor, bias: Tensor, source: Tensor, padding: Tensor) -> Tensor:
        modulation = self.modulation(time).unsqueeze(1).chunk(6, -1)

        def norm(x: Tensor, at: int) -> Tensor:
            return functional.layer_norm(x, [WIDTH]) * (1 + modulation[at]) + modulation[at + 1]

        normed = norm(x, 0)
        x = x + self.own(normed, normed, bias)
        x = x + self.cross(norm(x, 2), source, padding)
        value, gate = self.widen(norm(x, 4)).chunk(2, -1)
        return x + self.narrow(value * functional.gelu(gate))


def planner(bart: str, steps: int) -> Callable[[Sequence[str]], Tensor]:
    """Encodes sentences and denoises one plan for each. The solver's few sums are left out, in this peer's favour."""
    tokenizer, encoder = AutoTokenizer.from_pretrained(bart), BartModel.from_pretrained(bart).encoder
    blocks, bias = [Block() for _ in range(DEPTH)], torch.randn(1, HEADS, POSITIONS, POSITIONS)
    first, last, project = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    @torch.inference_mode()
    def run(batch: Sequence[str]) -> Tensor:
        inputs = tokenizer(list(batch), return_tensors="pt", padding="max_length", max_length=POSITIONS)
        source = project(encoder(**inputs).last_hidden_state)
        padding, z = inputs["attention_mask"].bool()[:, None, None], torch.randn(len(batch), POSITIONS, WIDTH)
        for time in torch.randn(steps, len(batch), WIDTH):
            x = first(z)
            for block in blocks:
                x = block(x, time, bias, source, padding)
            z = last(functional.layer_norm(x, [WIDTH]))
        return z

    return run
