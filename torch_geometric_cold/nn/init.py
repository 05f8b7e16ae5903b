import torch
from torch import Generator
from torch.nn import LayerNorm, Linear, Module, Parameter


def empty(*shape: int) -> Parameter:
    return Parameter(torch.empty(shape))


def glorot(weight: Parameter, generator: Generator | None) -> None:
    """Xavier's initialisation for each matrix of a stack."""
    bound = (6 / (weight.size(-2) + weight.size(-1))) ** 0.5
    torch.nn.init.uniform_(weight, -bound, bound, generator=generator)


def reset_layers(module: Module, generator: Generator | None) -> None:
    """Torch's own layers cannot be reset from a private generator."""
    for layer in module.modules():
        if isinstance(layer, Linear):
            bound = layer.in_features**-0.5
            for param in layer.parameters():
                torch.nn.init.uniform_(
                    param, -bound, bound, generator=generator
                )
        elif isinstance(layer, LayerNorm):
            layer.reset_parameters()
