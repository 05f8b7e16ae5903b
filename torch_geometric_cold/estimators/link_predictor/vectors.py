"""Keys for an outside index, whose inner products with queries are scores."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Generator, Tensor

from .history import History

#: The weights are fitted on this many links, against so many random ones each.
MAX_LINKS, NEGATIVES = 5000, 30


def keys(history: History, weights: Tensor) -> Tensor:
    """Returns vectors to multiply with ``[embedding, 1]``."""
    linkers, own, popularity = weights
    out = linkers * history.linker_means
    if history.is_direct:
        out += own * history.embeddings
    return torch.cat([out, popularity * history.degree.log1p()[:, None]], 1)


def fit_key_weights(
    history: History, held: Tensor, generator: Generator
) -> Tensor:
    """Weighs the terms of :func:`keys` to tell the held-out nodes' links from
    random candidates, with each node's own links taken out.
    """
    true = history.links[held]
    step = len(true.col) // MAX_LINKS + 1
    row, targets = true.row[::step], true.col[::step]
    size = len(row), NEGATIVES
    others = torch.randint(len(history), size, generator=generator)
    candidates = torch.cat([targets[:, None], others.to(held.device)], dim=1)
    linked = torch.isin(
        row[:, None] << 32 | candidates, true.row << 32 | true.col
    )
    if bool(linked.all()):
        return torch.tensor([1.0, 1.0, 0.0])
    query = history.embeddings[held[row]][:, :, None]
    degree, own_link = history.degree[candidates], linked.float()
    linkers = degree * (history.linker_means[candidates] @ query)[..., 0]
    linkers = (linkers - own_link) / (degree - own_link).clamp(min=1)
    own = torch.zeros_like(linkers)
    if history.is_direct:
        own = (history.embeddings[candidates] @ query)[..., 0]
    terms = torch.stack([linkers, own, (degree - own_link).log1p()], dim=2)
    model = LogisticRegression(alpha=0.1).fit(
        terms.flatten(0, 1).cpu().numpy(), linked.flatten().cpu().numpy()
    )
    return torch.from_numpy(model.coef_[0])
