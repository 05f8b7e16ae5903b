import torch
from torch import Tensor
from torch.nn import GELU, Sequential

from torch_geometric_cold.ops import linear


class Linear(torch.nn.Linear):
    """torch's layer, on the quickest kernel."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def two_layers(channels: int, out_channels: int) -> Sequential:
    return Sequential(
        Linear(channels, channels), GELU(), Linear(channels, out_channels)
    )
