"""Timers for the speed benchmarks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from experiment import timed

Call = Callable[[], Any]


def best_times(*calls: Call, budget: float = 3.0) -> list[float]:
    """Each call's fastest time. They take turns, so that all meet the same
    machine, for two rounds or until the budget is spent.
    """
    rounds: list[list[float]] = []
    while len(rounds) < 2 or (
        sum(map(sum, rounds)) < budget and len(rounds) < 200
    ):
        rounds.append([timed(call)[1] for call in calls])
    return [min(times) for times in zip(*rounds, strict=True)]


def compare(ours: float, baseline: float, **more: float) -> dict[str, float]:
    return {
        'ms': 1e3 * ours,
        'baseline_ms': 1e3 * baseline,
        'speedup': baseline / ours,
        **more,
    }


@functools.cache
def peak_rates(device: str) -> tuple[float, float]:
    """Float32 operations a second in a matrix product, and bytes in a copy."""
    square = torch.randn(2048, 2048, device=device)
    source, target = torch.ones(2, 2**26, device=device)
    image = square[None, None].permute(0, 3, 1, 2)
    *products, copy = best_times(
        lambda: square @ square,
        # The same product by another library, which on some CPUs is quicker.
        lambda: torch.conv2d(image, square[:, :, None, None]),
        lambda: target.copy_(source),
        budget=2,
    )
    return 2 * 2048**3 / min(products), 8 * 2**26 / copy


def share_of_peak(call: Call, seconds: float, device: str) -> dict[str, float]:
    """How close a call's dense matrix products come to the machine's best."""
    with FlopCounterMode(display=False) as counter:
        call()
    return {
        'percent_of_peak': 100
        * counter.get_total_flops()
        / seconds
        / peak_rates(device)[0]
    }
