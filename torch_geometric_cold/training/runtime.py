import atexit
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import joblib
import torch
import torch.distributed as dist
from torch import Generator

from torch_geometric_cold.ops.dense import cpu_has_bfloat16
from torch_geometric_cold.utils import (
    cpu_by_default,
    make_generator,
    require_choice,
)

#: The others wait while the first process prepares, which on a large graph
#: outlasts torch's default timeout. A process that dies is noticed at once.
TIMEOUT = timedelta(days=1)


def pick_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = 'cuda' if torch.cuda.is_available() else 'cpu'
    device = torch.device(device)
    if device.type == 'cuda' and not torch.cuda.is_available():
        raise ValueError(f"'device' is '{device}', but CUDA is not available")
    if device.type == 'mps':
        raise ValueError(
            "'device' cannot be 'mps', which lacks float64 and the kernels for "
            "sparse rows. Pass device='cpu'"
        )
    if device.type == 'cuda' and device.index is None:
        return torch.device('cuda', _default_gpu())
    return device


def _default_gpu() -> int:
    """The GPU of this process's local rank, unless the program chose one."""
    if 'LOCAL_RANK' not in os.environ:
        return torch.cuda.current_device()
    own = int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()
    # `set_device` starts CUDA, but so does putting a tensor on one's own GPU.
    if torch.cuda.is_initialized() and (
        torch.cuda.current_device() > 0 or not torch.cuda.memory_allocated(own)
    ):
        return torch.cuda.current_device()
    torch.cuda.set_device(own)
    return own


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
            torch.cuda.set_device(device)  # Where NCCL works.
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
        on one.
        """
        if self.device.type != 'cuda' or not dist.is_nccl_available():
            return process_group('gloo')
        uuid = torch.cuda.get_device_properties(self.device).uuid
        distinct = len(set(self.gather(str(uuid)))) == self.world_size
        return process_group('nccl' if distinct else 'gloo')

    def broadcast[T](self, value: T) -> T:
        """Returns the first process's :obj:`value` on every process."""
        box: list[Any] = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box, 0, process_group('gloo'))
        return box[0]

    def gather[T](self, value: T) -> list[T]:
        """Returns every process's :obj:`value`."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, process_group('gloo'))
        return values

    def on_first[T](self, work: Callable[[], T]) -> T | None:
        """Runs :obj:`work` on the first process alone, and raises its error on
        all of them.
        """
        try:
            with self._idle_threads():
                result = work() if self.rank == 0 else None
        except Exception as error:
            self.broadcast(error)
            raise
        if (failure := self.broadcast(None)) is not None:
            raise failure
        return result

    @contextmanager
    def _idle_threads(self) -> Iterator[None]:
        """Takes over the threads of this machine's processes that wait."""
        own = torch.get_num_threads()
        local = min(int(os.environ.get('LOCAL_WORLD_SIZE', 1)), self.world_size)
        if local == 1:
            yield
            return
        torch.set_num_threads(max(min(own * local, joblib.cpu_count()), own))
        try:
            yield
        finally:
            torch.set_num_threads(own)

    def generator(self, *stream: int) -> Generator:
        """A CPU generator that is the same on every process."""
        return make_generator(self.seed, *stream)


def process_group(backend: str) -> Any:
    """The user's own group may have no backend for CPU tensors, so a fit talks
    over groups of its own.
    """
    return _new_group(backend, dist.group.WORLD)


@functools.cache
def _new_group(backend: str, world: Any) -> Any:
    """One for each :obj:`world`, which a program may destroy and make anew."""
    # A group's threads abort the process if they outlive the interpreter.
    atexit.register(_new_group.cache_clear)
    return dist.new_group(backend=backend, timeout=TIMEOUT)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
