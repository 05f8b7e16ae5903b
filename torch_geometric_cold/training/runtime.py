import atexit
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Generator

from torch_geometric_cold.ops.dense import cpu_has_bfloat16
from torch_geometric_cold.utils import (
    cpu_by_default,
    make_generator,
    require_choice,
)

T = TypeVar('T')


def pick_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = 'cuda' if torch.cuda.is_available() else 'cpu'
    device = torch.device(device)
    if device.type == 'cuda' and not torch.cuda.is_available():
        raise ValueError(f"'device' is '{device}', but CUDA is not available")
    if device.type == 'cuda' and device.index is None:
        # `set_device` starts CUDA, and that choice comes before the rank.
        if torch.cuda.is_initialized():
            return torch.device('cuda', torch.cuda.current_device())
        rank = int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()
        return torch.device('cuda', rank)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is tens of times slower than float32."""
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == 'cpu' and cpu_has_bfloat16()


@contextmanager
def own_modes(device: torch.device) -> Iterator[None]:
    """Shields a fit from the modes that its caller has set."""
    if torch.get_default_dtype() != torch.float32:
        raise ValueError(
            f"Fitting needs float32 as torch's default dtype "
            f"(got {torch.get_default_dtype()})"
        )
    with (
        cpu_by_default(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast('cpu', enabled=False),
        torch.autocast(device.type, enabled=False),
    ):
        yield


def is_writer() -> bool:
    """Whether this is the one process of a job that writes files."""
    return not (
        dist.is_available() and dist.is_initialized() and dist.get_rank() > 0
    )


@dataclass(frozen=True)
class Runtime:
    """Where and how one fit runs."""

    seed: int
    device: torch.device
    bfloat16: bool
    verbose: bool
    rank: int
    world_size: int

    @classmethod
    def start(
        cls,
        seed: int | None,
        device: str | torch.device | None,
        precision: str,
        verbose: bool,
    ) -> 'Runtime':
        """Joins the other processes under :obj:`torchrun`."""
        require_choice(('auto', 'float32'), precision=precision)
        device = pick_device(device)
        rank, world_size = 0, 1
        if dist.is_available():
            if (
                int(os.environ.get('WORLD_SIZE', 1)) > 1
                and not dist.is_initialized()
            ):
                dist.init_process_group('gloo')
                atexit.register(_leave)
            if dist.is_initialized():
                rank, world_size = dist.get_rank(), dist.get_world_size()
        if world_size > 1 and device.type == 'cuda':
            torch.cuda.set_device(device)  # Where NCCL sends objects from.
        if seed is None:
            seed = make_generator(None).initial_seed()
        runtime = cls(
            int(seed),
            device,
            precision == 'auto' and has_bfloat16(device),
            verbose and rank == 0,
            rank,
            world_size,
        )
        return replace(runtime, seed=runtime.broadcast(runtime.seed))

    def gradient_group(self) -> Any:
        """NCCL where every process has a GPU of its own, since it refuses two
        on one. Otherwise the default group.
        """
        if self.device.type != 'cuda' or dist.get_backend() != 'gloo':
            return None
        gpus: list[Any] = [None] * self.world_size
        uuid = torch.cuda.get_device_properties(self.device).uuid
        dist.all_gather_object(gpus, str(uuid))
        distinct = len(set(gpus)) == len(gpus) and dist.is_nccl_available()
        return _nccl_group() if distinct else None

    def broadcast(self, value: T) -> T:
        """Returns the first process's :obj:`value` on every process."""
        box: list[Any] = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def any(self, flag: bool) -> bool:
        """Whether :obj:`flag` is set on any process."""
        flags = [flag] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(flags, flag)
        return any(flags)

    def generator(self, *stream: int) -> Generator:
        """A CPU generator that is the same on every process."""
        return make_generator(self.seed, *stream)


@functools.cache
def _nccl_group() -> Any:
    return dist.new_group(backend='nccl')


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
