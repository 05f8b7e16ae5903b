import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.nn import LayerNorm

from torch_geometric_cold.ops import grouped_linear
from torch_geometric_cold.utils import dropout

from .mlp import Linear, two_layers


class ColdStartLayer(torch.nn.Module):
    """A post-norm Transformer layer under the cold-start mask, in which self
    tokens attend to self tokens alone.

    Keys and values are never formed: their projections are applied on the
    side of the queries, so a token that asks nothing costs nothing.
    """

    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query = Linear(channels, channels)
        self.key = Linear(channels, channels, bias=False)  # Softmax drops it.
        self.value = Linear(channels, channels, bias=False)
        self.out = Linear(channels, channels)  # Holds the values' bias too.
        self.attention_norm = LayerNorm(channels)
        self.feed_forward = two_layers(channels, channels)
        self.feed_forward_norm = LayerNorm(channels)

    def forward(
        self,
        x: Tensor,
        context: Tensor,
        num_self: int,
        num_self_context: int,
        generator: Generator | None = None,
    ) -> Tensor:
        """Updates the tokens :obj:`x`, :obj:`[N, Q, d]`, from
        :obj:`context`, :obj:`[N, L, d]`. Both start with their self tokens.
        """
        _, length, channels = x.shape
        heads, width = self.heads, channels // self.heads
        query = grouped_linear(
            self.query(x).view(-1, heads, width),
            self.key.weight.view(heads, width, channels).mT,
        ).reshape(-1, length * heads, channels)
        context = context.to(query.dtype)

        if num_self == length:
            mixed = _attend(query, context, width**-0.5)
        else:  # Two calls, since a mask would let NaN through.
            own, rest = query.split(
                [num_self * heads, (length - num_self) * heads], dim=1
            )
            own = _attend(own, context[:, :num_self_context], width**-0.5)
            mixed = torch.cat([own, _attend(rest, context, width**-0.5)], 1)
        mixed = grouped_linear(
            mixed.reshape(-1, heads, channels),
            self.value.weight.view(heads, width, channels),
        )
        update = self.out(mixed.reshape(x.shape))

        p = self.dropout if self.training else 0.0
        x = self.attention_norm(x + dropout(update, p, generator))
        update = dropout(self.feed_forward(x), p, generator)
        return self.feed_forward_norm(x + update)


def _attend(query: Tensor, context: Tensor, scale: float) -> Tensor:
    # Fused CUDA kernels take at most 65,535 sequences.
    if query.is_cuda and 0 < len(query) < 2**16:
        context = context.unsqueeze(1)
        return F.scaled_dot_product_attention(
            query.unsqueeze(1), context, context, scale=scale
        ).squeeze(1)
    # On so few tokens the fused CPU kernel is up to ten times slower.
    return torch.bmm((scale * torch.bmm(query, context.mT)).softmax(2), context)
