"""A Transformer's input: a token for each modality and each of its hops."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.nn import Parameter

from torch_geometric_cold.ops import BlockMatrix, View, hop_means
from torch_geometric_cold.utils import allocate

from .projection import shared_basis
from .rows import EncodedModality

#: Neighbour tokens narrow until all of them hold this many values, though not
#: below the least width.
TOKEN_ELEMENTS, LEAST_WIDTH = 2**27, 16
#: With more views, known relations get no neighbour tokens. Each relation is a
#: view too, so spreading each over each costs their number squared.
MAX_RELATION_VIEWS = 8
#: How fast the learned term moves, beside the rest of the model. A word that
#: this many nodes have moves half as fast.
LEARNED_GAIN, RARE_WORD = 0.5, 20
#: A larger table is updated only in the rows that a batch reads. Beyond this
#: many words, the rare ones are left to the linear model.
DENSE_ROWS = 2**14


class Tokenizer(torch.nn.Module):
    """Maps one modality's encoded rows to tokens.

    Args:
        width: The width of a token.
        hop_width: How many of its columns a neighbour token fills.
        basis: A fixed projection, which can be propagated before training.
        weight: A learned term beside it, so that a node's own token can use
            every column, not only the projected directions.
        gain: For each column, how fast that term learns.
        normalize: Whether tokens get unit length.
        hop_axes: A projection for neighbour tokens alone.
    """

    basis: Tensor | None
    hop_axes: Tensor | None
    gain: Tensor

    def __init__(
        self,
        width: int,
        hop_width: int,
        basis: Tensor | None = None,
        weight: Tensor | None = None,
        gain: Tensor | None = None,
        normalize: bool = False,
        hop_axes: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.width, self.hop_width, self.normalize = width, hop_width, normalize
        self.register_buffer('basis', basis)
        self.register_buffer('hop_axes', hop_axes)
        self.register_buffer('gain', gain)
        self.weight = None if weight is None else Parameter(weight)
        #: Whether the gradient of :obj:`weight` is, as in an embedding.
        self.sparse = weight is not None and len(weight) > DENSE_ROWS

    @classmethod
    def fit(
        cls,
        modality: EncodedModality,
        views: Sequence[View],
        max_width: int | None,
        tokens_per_node: int,
        generator: Generator,
        whole_width: int = 0,
    ) -> 'Tokenizer':
        """Projects words, and dense rows wider than both of the widths."""
        full, normalize = modality.encoder.out_width, modality.encoder.is_text
        is_whole = max_width is None or (
            'bag' not in modality.encoder.blocks
            and full <= max(max_width, whole_width)
        )
        width = hop_width = full if is_whole else min(full, max_width or full)
        if max_width is not None:
            affordable = TOKEN_ELEMENTS // (len(modality) * tokens_per_node)
            hop_width = min(width, max(affordable, LEAST_WIDTH))
        if modality.modality.relation and len(views) > MAX_RELATION_VIEWS:
            hop_width, views = 0, views[:MAX_RELATION_VIEWS]
        if modality.modality.level:  # Which is a mean over neighbours already.
            hop_width, views = 0, views[:MAX_RELATION_VIEWS]
        if is_whole:
            axes = None
            if 0 < hop_width < full:
                axes = shared_basis(modality, views, hop_width, generator).cpu()
            return cls(full, hop_width, normalize=normalize, hop_axes=axes)
        basis = shared_basis(modality, views, width, generator).cpu()
        gain = learning_gain(modality)
        basis[gain == 0] = 0
        weight = torch.zeros_like(basis)
        return cls(width, hop_width, basis, weight, gain, normalize)

    def config(self) -> dict[str, Any]:
        tensors = {
            key: value.cpu().clone() for key, value in self.state_dict().items()
        }
        sizes = {'width': self.width, 'hop_width': self.hop_width}
        return sizes | tensors | {'normalize': self.normalize}

    def forward(self, x: BlockMatrix) -> Tensor:
        if self.basis is None:
            return self.finish(x.to_dense())
        tokens = x @ self.basis
        weight: Tensor | None = self.weight
        if weight is None:
            return self.finish(tokens)
        x = x.scale_columns(self.gain)
        if self.sparse and torch.is_grad_enabled():
            x, columns = x.compact()
            weight = F.embedding(columns, weight, sparse=True)
        return self.finish(tokens + x @ weight)

    def hop_basis(self, device: torch.device) -> Tensor | None:
        if self.hop_axes is not None:
            return self.hop_axes.to(device)
        if self.basis is None:
            return (
                None
                if self.hop_width
                else torch.zeros(self.width, 0, device=device)
            )
        return self.basis[:, : self.hop_width].contiguous().to(device)

    def finish(self, tokens: Tensor) -> Tensor:
        """Completes projected rows, whether or not they were propagated."""
        tokens = (
            F.normalize(tokens.float(), dim=-1) if self.normalize else tokens
        )
        return F.pad(tokens.float(), (0, self.width - tokens.size(-1)))


def learning_gain(modality: EncodedModality) -> Tensor:
    """Adam moves a rare word as far as a common one, which would only memorise
    the few nodes that have it.
    """
    count = modality.encoder.out_width
    gain = torch.full((count,), LEARNED_GAIN)
    if 'bag' in modality.encoder.blocks:
        seen = modality.word_counts().cpu()
        order = seen.argsort(descending=True, stable=True)[DENSE_ROWS:]
        seen[order[seen[order] < RARE_WORD]] = 0
        gain[count - len(seen) :] *= seen / (seen + RARE_WORD)
    return gain


def neighbor_tokens(
    modality: EncodedModality,
    tokenizer: Tokenizer,
    views: Sequence[View],
    num_hops: int,
) -> Tensor:
    """Returns every node's unfinished neighbour tokens, ``[N, K, d]``."""
    device = modality.missing.device
    shape = len(modality), num_hops, tokenizer.hop_width
    large = torch.Size(shape).numel() > TOKEN_ELEMENTS // 4
    out = allocate(
        shape, torch.bfloat16 if large else torch.float32, device, None
    )
    if tokenizer.hop_width == 0:
        return out
    rows = modality.project(tokenizer.hop_basis(device))
    return hop_means(views, lambda part: rows[:, part], out)
