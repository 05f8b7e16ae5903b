"""The embedder's guide: what a node's features and each of its
neighbourhoods agree on, found by canonical correlation without labels.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.features.encoder import FeatureEncoder
from torch_geometric_cold.features.rows import all_nodes, map_rows
from torch_geometric_cold.ops import (
    SparseMatrix,
    View,
    mean_over,
    principal_basis,
    to_dense,
    whitener,
)
from torch_geometric_cold.utils import sample_rows

from .trust import trust

#: Wider features are compressed to this many principal components.
COMPONENTS = 256
#: More rounds, or more hops, drift towards the densest view.
ROUNDS = HOPS = 2
#: A node's own features count this much beside one trusted view.
OWN_WEIGHT = 1.25
#: Their variance counts this much as agreement, so that their principal axes
#: take over where no view is trusted.
OWN_VARIANCE = 0.05
#: The neighbours' weight beside the node's when smoothing.
SMOOTHING = 1.5
#: An axis weighs its agreement to this power. A higher one leaves fewer axes.
SHARPNESS = 0.9
DIFFUSION_STEPS = 8


def consensus(
    modalities: Sequence[Modality],
    scalers: Sequence[FeatureEncoder],
    views: Sequence[View],
    width: int,
    generator: Generator,
) -> tuple[Tensor, list[float]]:
    """Returns a unit row of :obj:`width` for each node, and the trust in each
    view.
    """
    sample = sample_rows(all_nodes(modalities[0]), generator)
    if all(map(_is_identity, modalities)):
        own = _diffuse(views, generator)
    else:
        size = max(COMPONENTS // len(modalities), 64)
        own = torch.cat(
            [
                _compress(modality, scaler, sample, size, generator)
                for modality, scaler in zip(modalities, scalers, strict=True)
            ],
            dim=1,
        )
    own -= own.mean(0)

    weights = [trust(view, own, sample, generator) for view in views]
    z = own
    for _ in range(ROUNDS):
        z = _agree(own, z, views, weights, sample, width)
    spread = z.std(0, correction=0)
    z = smoothed(z, (view @ z for view in views), weights)
    # Smoothing is to remove noise, not to favour the densest view's axes.
    z = F.normalize(_standardize(z) * spread)

    # Spread the axes, whose weights fall steeply, over all the columns.
    mix = torch.linalg.qr(torch.randn(width, width, generator=generator)).Q
    return z @ mix[: z.size(1)].to(z.device), weights


def smoothed(
    z: Tensor, near: Iterable[Tensor], weights: Sequence[float]
) -> Tensor:
    """Adds to unit rows each view's average, as far as it is trusted."""
    return z + mean_over(
        F.normalize(rows).mul_(SMOOTHING * weight**2)
        for rows, weight in zip(near, weights, strict=True)
    )


def _agree(
    own: Tensor,
    z: Tensor,
    views: Sequence[View],
    weights: Sequence[float],
    sample: Tensor,
    width: int,
) -> Tensor:
    """One round of generalised CCA between :obj:`own` and each view's average
    of :obj:`z`. An axis weighs more the better they agree on it.
    """

    def spread(view: View, x: Tensor) -> Tensor:
        for _ in range(HOPS):
            x = view @ x
        return x

    sources, lengths = [own[sample]], []
    for view in views:
        near = spread(view, z)
        lengths.append(near.norm(dim=1, keepdim=True).clamp_(min=1e-12))
        sources.append(near[sample] / lengths[-1][sample])
        del near
    widths = [source.size(1) for source in sources]
    joint = torch.cat(sources, dim=1)
    joint -= joint.mean(0)
    covariance = (joint.t() @ joint).double()

    whiteners, start = [], 0
    for size, weight in zip(widths, [OWN_WEIGHT, *weights], strict=True):
        block = covariance[start : start + size, start : start + size]
        whiteners.append(weight * whitener(block))
        # A view's agreement with itself means nothing.
        block *= OWN_VARIANCE if start == 0 else 0.0
        start += size
    whiten = torch.block_diag(*whiteners)
    value, vector = torch.linalg.eigh(whiten.t() @ covariance @ whiten)
    count = min(width, own.size(1))
    own_map, *maps = (whiten @ vector[:, -count:]).float().split(widths)

    out = own @ own_map
    for view, view_map, length in zip(views, maps, lengths, strict=True):
        out.addcdiv_(spread(view, z @ view_map), length)
    agreement = (value[-count:].clamp(min=0) / (value[-1] + 1e-12)).float()
    return F.normalize(_standardize(out) * agreement**SHARPNESS)


def _standardize(z: Tensor) -> Tensor:
    std, mean = torch.std_mean(z, 0, correction=0)
    return (z - mean).div_(std + 1e-12)


def _compress(
    modality: Modality,
    scaler: FeatureEncoder,
    sample: Tensor,
    size: int,
    generator: Generator,
) -> Tensor:
    def scaled(nodes: Tensor) -> Tensor | SparseMatrix:
        rows = modality.rows(nodes).to(scaler.scale.device)
        missing = modality.missing[nodes].to(rows.device)
        return scaler(rows, missing).to(nodes.device)

    basis, nodes = None, all_nodes(modality)
    if modality.width > size:
        basis = principal_basis(scaled(sample), size, generator)

    def compressed(nodes: Tensor) -> Tensor:
        return (
            to_dense(scaled(nodes)) if basis is None else scaled(nodes) @ basis
        )

    return map_rows(
        compressed, nodes, modality.width, min(size, modality.width)
    )


def _is_identity(modality: Modality) -> bool:
    """Features that no two nodes share only name the nodes."""
    if not isinstance(modality.source, SparseMatrix):
        return False
    rows = modality.rows(all_nodes(modality))
    assert isinstance(rows, SparseMatrix)
    return bool((rows.col[rows.value != 0].bincount() <= 1).all())


def _diffuse(views: Sequence[View], generator: Generator) -> Tensor:
    """Makes features from the structure: the slow modes of a walk that may
    change view at each step.
    """
    count = views[0].num_nodes
    z = torch.randn(count, min(COMPONENTS, count), generator=generator).to(
        views[0].loop.device
    )
    for step in range(3 * DIFFUSION_STEPS):
        if step == 2 * DIFFUSION_STEPS:
            z = torch.linalg.qr(z).Q
        z = mean_over(view @ z for view in views)
    return F.normalize(z)
