"""Dense products by the quickest kernel that the CPU has.

torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD
processors. It convolves with oneDNN, which does not, so there a large product
takes half the time when it is written as a 1x1 convolution.
"""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

#: Below this many multiplications, laying out the weights costs the gain.
LEAST_WORK = 2**24


@functools.cache
def cpu_has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and _cpu_has('avx512_bf16')


@functools.cache
def convolution_wins() -> bool:
    """AMD's processors since Zen 4 have AVX-512 BF16 and, unlike Intel's, no
    AMX.
    """
    return cpu_has_bfloat16() and not _cpu_has('amx_tile')


def _cpu_has(feature: str) -> bool:
    if hasattr(torch.cpu, 'get_capabilities'):
        return bool(torch.cpu.get_capabilities().get(feature))
    return getattr(torch.cpu, f'_is_{feature}_supported')()  # In older torch.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns what :func:`torch.nn.functional.linear` does."""
    if not _convolves(x, weight):
        return F.linear(x, weight, bias)
    out = _convolve(x.reshape(-1, x.size(-1)), weight, bias, 1)
    return out.view(*x.shape[:-1], len(weight))


def grouped_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Maps each group of :obj:`x`, :obj:`[N, G, in]`, by its own
    :obj:`weight`, :obj:`[G, out, in]`.
    """
    if not _convolves(x, weight):
        return torch.bmm(x.transpose(0, 1), weight.mT).transpose(0, 1)
    out = _convolve(x.flatten(1), weight.flatten(0, 1), None, len(weight))
    return out.unflatten(1, weight.shape[:2])


def _convolves(x: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and convolution_wins()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * weight.size(-2) >= LEAST_WORK
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled('cpu')
    )


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: int
) -> Tensor:
    # The rows are the pixels of one channels-last image, so none is copied.
    image = x.contiguous()[None, None].permute(0, 3, 1, 2)
    convolve: Callable[..., Tensor] = F.conv2d
    if groups == 1 and weight.t().is_contiguous():  # Nor is the weight.
        convolve, weight = F.conv_transpose2d, weight.t()
    # Dilation changes no result, but keeps one thread on oneDNN too.
    out = convolve(
        image, weight[:, :, None, None], bias, dilation=2, groups=groups
    )
    return out.permute(0, 2, 3, 1).flatten(0, 2)
