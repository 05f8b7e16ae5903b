"""A stand-in for a GPU, on which the `cuda` tests run where there is none.

It marks the storage of CPU tensors, reports those as being on `cuda:0`, and
refuses what CUDA refuses: mixed devices, a generator of another device, and
NumPy. It applies CUDA's autocast lists, and counts the calls at which the host
would wait. It cannot see kernels, NCCL, memory or the backward pass.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CPU, GPU = torch.device('cpu'), torch.device('cuda', 0)
LOW_PRECISION = set(
    'linear matmul __matmul__ mm mv bmm addmm baddbmm einsum conv2d '
    'scaled_dot_product_attention'.split()
)
FULL_PRECISION = set(
    'softmax log_softmax layer_norm sum cumsum exp log log1p pow __pow__ rsqrt '
    'norm normalize cross_entropy nll_loss kl_div mse_loss cosine_similarity '
    'binary_cross_entropy_with_logits cdist'.split()
)
WAITS = set(
    'item tolist __bool__ __int__ __float__ __index__ nonzero unique equal '
    'unique_consecutive bincount masked_select coalesce to_sparse linalg_eigh '
    'linalg_svd'.split()
)
ANY_DEVICE = set(
    'copy_ __deepcopy__ __set__ view_as expand_as '
    '_has_compatible_shallow_copy_type'.split()
)


class GpuGenerator(torch.Generator):
    pass


def _generator(device='cpu'):
    return (
        GpuGenerator()
        if torch.device(device).type == 'cuda'
        else torch.Generator()
    )


def _storage(x):
    if x.layout != torch.strided:
        x = x._values() if x.is_sparse else x.values()
    return x.untyped_storage()


def _on_gpu(x):
    return getattr(_storage(x), 'on_gpu', False)


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _mark(tree):
    for x in _tensors(tree):
        _storage(x).on_gpu = True
    return tree


class StandInGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, '__name__', ''), dict(kwargs or {})
        if name == '__get__':
            return self._attribute(func, args[0])
        if name in ('to', 'cuda', 'cpu'):
            return self._move(name, *args, **kwargs)
        inputs = _tensors((args, kwargs))
        on_gpu = any(map(_on_gpu, inputs))
        if kwargs.get('device') is not None:
            was_on_gpu, on_gpu = (
                on_gpu,
                torch.device(kwargs['device']).type == 'cuda',
            )
            if on_gpu:
                kwargs['device'] = CPU
            if name in ('tensor', 'as_tensor') and on_gpu != was_on_gpu:
                self.waits.append(name)
                out = func(*args, **kwargs).clone()
                return _mark(out) if on_gpu else out
        elif on_gpu:
            on_gpu = self._check(name, args, kwargs, inputs)
        generator = kwargs.get('generator')
        if (
            generator is not None
            and isinstance(generator, GpuGenerator) != on_gpu
        ):
            if not any(x.is_meta for x in inputs):
                raise RuntimeError(
                    f"'{name}' got a generator of another device"
                )
        if on_gpu and torch.is_autocast_enabled('cuda'):
            args, kwargs = self._autocast(name, (args, kwargs))
        out = func(*args, **kwargs)
        return _mark(out) if on_gpu else out

    def _attribute(self, getter, x):
        name = getattr(getter.__self__, '__name__', '')
        if name in ('device', 'is_cuda', 'is_cpu') and _on_gpu(x):
            return {'device': GPU, 'is_cuda': True, 'is_cpu': False}[name]
        return _mark(getter(x)) if name == 'grad' and _on_gpu(x) else getter(x)

    def _move(self, name, x, *args, **kwargs):
        copy = kwargs.pop('copy', False)
        device, dtype, non_blocking = (
            torch.device(name if name != 'to' else 'cpu'),
            None,
            False,
        )
        if name == 'to':
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(
                *args, **kwargs
            )
            if args and isinstance(args[0], Tensor) and _on_gpu(args[0]):
                device = GPU
        if device is not None and device.type == 'meta':
            return x.to(device, dtype)
        to_gpu = _on_gpu(x) if device is None else device.type == 'cuda'
        crosses = to_gpu != _on_gpu(x)
        if crosses and not non_blocking:
            self.waits.append(name)
        out = x.to(dtype=dtype or x.dtype, copy=copy or crosses)
        return _mark(out) if to_gpu else out

    def _check(self, name, args, kwargs, inputs):
        """Returns whether the result is on the GPU."""
        if name in ('numpy', '__array__'):
            raise TypeError("Cannot convert a cuda tensor to NumPy")
        sized = (
            name != 'repeat_interleave'
            or 'output_size' in kwargs
            or isinstance(args[-1], int)
        )
        if name in WAITS or not sized:
            self.waits.append(name)
        if name in ANY_DEVICE:
            return _on_gpu(inputs[0]) and name != '__set__'
        if name in ('__getitem__', '__setitem__'):
            index = _tensors(args[1])
            if any(map(_on_gpu, (i for i in index if i.dim()))) and not _on_gpu(
                args[0]
            ):
                raise RuntimeError("A CPU tensor got indices on the GPU")
            if any(
                i.dtype == torch.bool or not _on_gpu(i) or not i.dim()
                for i in index
            ):
                self.waits.append(name)
            # Only a plain slice is copied across devices.
            inputs = [args[0], *(_tensors(args[2:]) if index else [])]
            if not any(map(_on_gpu, inputs)):
                return False
        if any(x.dim() > 0 and not _on_gpu(x) for x in inputs):
            raise RuntimeError(f"'{name}' got tensors on cuda:0 and on cpu")
        return True

    def _autocast(self, name, tree):
        if name not in LOW_PRECISION | FULL_PRECISION:
            return tree
        dtype = (
            torch.get_autocast_dtype('cuda')
            if name in LOW_PRECISION
            else torch.float32
        )

        def cast(x):
            eligible = (
                isinstance(x, Tensor)
                and x.is_floating_point()
                and x.dtype != torch.float64
            )
            return x.to(dtype) if eligible else x

        return tree_map(cast, tree)


@contextmanager
def standin_gpu(free_memory=2**36):
    answers = {
        'is_available': True,
        'is_initialized': True,
        'is_bf16_supported': True,
        'is_current_stream_capturing': False,
        'device_count': 1,
        'current_device': 0,
        'set_device': None,
        'get_device_capability': (9, 0),
        'mem_get_info': (free_memory, free_memory),
        'memory_reserved': 0,
        'memory_allocated': 0,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(
                mock.patch.object(torch.cuda, name, return_value=answer)
            )
        stack.enter_context(
            mock.patch(
                'torch_geometric_cold.utils.sampling.Generator', _generator
            )
        )
        # Or a CUDA build's optimisers ask the driver about graph capture.
        stack.enter_context(
            mock.patch(
                'torch.accelerator.current_accelerator', return_value=None
            )
        )
        yield stack.enter_context(StandInGpu())
