"""What nodes' features and their neighbours' agree on, by canonical correlation
analysis (CCA; Hotelling 1936).
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Generator, Tensor

from torch_geometric_cold.features.projection import shared_basis
from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.ops import View, mean_over, principal_basis, whitener
from torch_geometric_cold.utils import fork_generator

#: Features are first compressed to this many directions.
COMPONENTS = 128
#: A ridge on the variances, as a share of the largest, so that whitening does
#: not blow up noise.
DAMPING = 0.1
#: A view is judged on so many nodes, and so many neighbours of each.
NODES, NEIGHBORS = 6000, 8
#: A view whose neighbours tell a feature this well restates that feature.
RESTATES = 0.95


def canonical_axes(
    x: Tensor, y: Tensor, damping: float = DAMPING
) -> tuple[Tensor, Tensor]:
    """Takes centred rows in pairs, and returns the directions in each that
    correlate most, best first and scaled by that correlation.
    """
    left, right = (whitener(z.t() @ z, damping) for z in (x, y))
    cross = left.t() @ (x.t() @ y) @ right
    u, correlation, v = torch.linalg.svd(cross, full_matrices=False)
    return left @ u * correlation, right @ v.t() * correlation


def consensus(
    modalities: Sequence[EncodedModality],
    views: Sequence[View],
    width: int,
    generator: Generator,
) -> Tensor:
    """Returns a unit row for each node: the sum of its own canonical variates
    and those of its two-hop average, each weighted by their correlation.
    """
    size = max(COMPONENTS, 2 * width)
    bases = [shared_basis(m, views, size, generator) for m in modalities]
    own = torch.cat(list(map(EncodedModality.project, modalities, bases)), 1)
    own -= own.mean(0)
    near = mean_over(F.normalize(view @ (view @ own)) for view in views)
    near -= near.mean(0)
    left, right = canonical_axes(own, near)
    target = own @ left[:, :width] + near @ right[:, :width]
    # An axis's sign is arbitrary, and would turn on rounding errors.
    target *= torch.where(target.pow(3).sum(0) < 0, -1.0, 1.0)
    return F.pad(F.normalize(target), (0, width - target.size(1)))


def edge_prediction(
    modalities: Sequence[EncodedModality],
    views: Mapping[str, View],
    generator: Generator,
) -> dict[str, float]:
    """Fits CCA on half of the nodes, and scores how it tells each other node's
    neighbours from someone else's: twice the ROC AUC less one, less two
    standard errors, and at least zero.
    """
    device = modalities[0].missing.device
    sample = torch.randperm(len(modalities[0]), generator=generator)[:NODES]
    sample, walker = sample.to(device), fork_generator(generator, device)
    rows = read_rows(modalities, sample).joined()
    basis = principal_basis(rows, min(COMPONENTS, rows.shape[1]), generator)
    own = rows @ basis

    def predict(view: View) -> float:
        ends = view.step(sample.repeat(NEIGHBORS), walker).view(NEIGHBORS, -1)
        moved = ends != sample
        linked = moved.any(0).nonzero()[:, 0]
        if (size := len(linked) // 2) < 2:
            return 0.0
        nodes, ends = ends[:, linked].unique(return_inverse=True)
        table = read_rows(modalities, nodes).joined() @ basis
        share = F.normalize(moved[:, linked].float(), 1, 0)
        near = F.embedding_bag(
            ends.t(), table, mode='sum', per_sample_weights=share.t()
        )
        x, y = (z - z.mean(0) for z in (own[linked], near))
        left, right = canonical_axes(x[size:], y[size:])
        x, y = x[:size] @ left, y[:size] @ right
        if F.cosine_similarity(x[:, 0], y[:, 0], dim=0) >= RESTATES:
            # That someone is then alike in the feature, and only more counts.
            order = y[:, 0].argsort()
            x, y = x[order], y[order]
        cosine = [F.cosine_similarity(x, y.roll(by, 0)) for by in (0, 1)]
        auc = roc_auc_score(
            torch.arange(2 * size) < size, torch.cat(cosine).cpu()
        )
        return max(2 * float(auc) - 1 - 2 * (2 / 3 / size) ** 0.5, 0.0)

    return {name: predict(view) for name, view in views.items()}
