from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import LayerNorm, Linear, Module, Parameter
from torch.nn.parameter import UninitializedParameter, is_lazy


def empty(*shape: int) -> Any:
    """A size of -1 waits for the first call, as in PyG's lazy layers."""
    return (
        UninitializedParameter()
        if -1 in shape
        else Parameter(torch.empty(shape))
    )


def materialize_on_load(
    module: Module, state: Any, prefix: str, *_: Any
) -> None:
    for name, param in module.named_parameters():
        if isinstance(param, UninitializedParameter) and prefix + name in state:
            param.materialize(state[prefix + name].shape)


def uniform(weight: Tensor, bound: float, generator: Generator | None) -> None:
    if not is_lazy(weight):
        torch.nn.init.uniform_(weight, -bound, bound, generator=generator)


def glorot(weight: Tensor, generator: Generator | None) -> None:
    """Xavier's initialisation for each matrix of a stack."""
    if not is_lazy(weight):
        uniform(weight, (6 / sum(weight.shape[-2:])) ** 0.5, generator)


def reset_layers(module: Module, generator: Generator | None) -> None:
    """Torch's own layers cannot be reset from a private generator."""
    for layer in module.modules():
        if isinstance(layer, Linear):
            bound = layer.in_features**-0.5
            for param in layer.parameters():
                uniform(param, bound, generator)
        elif isinstance(layer, LayerNorm):
            layer.reset_parameters()
