import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

#: Statistics and small linear models come from at most this many rows.
SAMPLE_SIZE = 30_000


def make_generator(
    seed: int | None, *stream: int, device: torch.device | str = 'cpu'
) -> Generator:
    """Returns a private generator, independent for each :obj:`stream`.
    Without a seed it draws one from torch's global generator.
    """
    if seed is None:
        seed = int(torch.randint(2**62, (), device='cpu'))
    sequence = np.random.SeedSequence(int(seed) % 2**64, spawn_key=stream)
    return Generator(device).manual_seed(int(sequence.generate_state(1)[0]))


def fork_generator(generator: Generator, device: torch.device) -> Generator:
    """Returns a generator on :obj:`device` that a CPU one has seeded."""
    seed = int(torch.randint(2**62, (), generator=generator))
    return make_generator(seed, device=device)


def _source(
    device: torch.device, generator: Generator | None
) -> dict[str, Any]:
    # Naming a generator, even None, fails on `torch.compile`'s dynamic shapes.
    if generator is None:
        return {'device': device}
    return {'device': device, 'generator': generator}


def random_bytes(
    shape: Sequence[int], device: torch.device, generator: Generator | None
) -> Tensor:
    """One 64-bit draw gives eight bytes, where :func:`torch.rand` pays a
    whole draw for each number.
    """
    size = math.prod(shape)
    words = torch.randint(
        -(2**63), 2**63 - 1, (size // 8 + 1,), **_source(device, generator)
    )
    return words.view(torch.uint8)[:size].view(*shape)


def keep_mask(like: Tensor, p: float, generator: Generator | None) -> Tensor:
    """Returns a dropout mask, with :obj:`p` rounded to a multiple of 1/256
    and the kept entries scaled so that the mean is one.
    """
    cut = min(round(256 * p), 255)
    keep = random_bytes(like.shape, like.device, generator) >= cut
    return keep.view(torch.uint8).to(like.dtype).mul_(256 / (256 - cut))


def dropout(x: Tensor, p: float, generator: Generator | None) -> Tensor:
    return x * keep_mask(x, p, generator) if p > 0 else x


def hide_modalities(
    missing: Tensor, p: float, generator: Generator | None
) -> Tensor:
    """Marks each entry of :obj:`missing`, :obj:`[N, M]`, with chance
    :obj:`p`, but spares one modality of each node that has any.
    """
    if p == 0 or missing.size(1) == 1:
        return missing
    draw = torch.rand(
        missing.shape, **_source(missing.device, generator)
    ).masked_fill_(missing, -1.0)
    return missing | ((draw < p) & (draw < draw.amax(1, keepdim=True)))


def sample_rows(
    rows: Tensor, generator: Generator, size: int = SAMPLE_SIZE
) -> Tensor:
    """Returns :obj:`rows`, or a large random sample of them, in order."""
    if len(rows) <= size:
        return rows
    chosen = torch.randperm(len(rows), generator=generator)[:size]
    return rows[chosen.sort().values.to(rows.device)]


def scramble(key: Tensor) -> Tensor:
    """Hashes 64-bit integers to odd ones."""
    key = key * 0x2545F4914F6CDD1D  # Overflow wraps.
    return key.bitwise_xor_(key >> 31).mul_(0x2545F4914F6CDD1D).bitwise_or_(1)
