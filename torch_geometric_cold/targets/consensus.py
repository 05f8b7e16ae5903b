"""The embedder's target: what a node's features and its neighbourhoods agree
on, found without labels by canonical correlation analysis (CCA).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.features.rows import EncodedModality
from torch_geometric_cold.ops import SparseMatrix, View, whitener
from torch_geometric_cold.utils import blocks, make_generator

from .neighborhoods import Neighborhoods
from .trust import cohesion, credibility, fineness, redundancy

#: Added to the variances before whitening, as a share of the largest, on the
#: node's side and on a view's. Less lets noise in, and more hides weak axes.
DAMPING = 0.2, 0.1
#: Variance counts this much as agreement, so that the features' principal axes
#: take over where no view is credible.
VARIANCE_WEIGHT = 0.1
#: An axis on which no view agrees keeps this share of its weight, so that a
#: probe loses nothing that the features hold.
FLOOR = 0.15
#: Credible views together pull this many times as hard as the node itself, on
#: an axis where they reach this correlation with it.
PULL, FULL_CORRELATION = 1.5, 0.7
#: A bag of this many words is half noise, and a dense row is taken to be as
#: noisy as one of `DENSE_WORDS`.
HALF_NOISE_WORDS, DENSE_WORDS = 20, 15
#: Under `use_edges`, the most that neighbours weigh beside a node.
NEIGHBOR_WEIGHT = 1.4
#: The angle of :func:`_mixing`, at which half of an axis stays in its column.
MIXING = 0.57


class Consensus(NamedTuple):
    #: A unit row for each node that was asked for, its columns strongest first.
    target: Tensor
    #: For each view, from 0 (it tells nothing) to 1 (it tells most).
    trust: list[float]
    #: How much each view's neighbours should count for a node that has edges.
    weights: list[float]


class Side(NamedTuple):
    """One view's side of the analysis."""

    mean: Tensor
    covariance: Tensor
    #: With the node's own features.
    cross: Tensor


def canonical_axes(
    covariance: Tensor,
    sides: Sequence[Side],
    weights: Sequence[float],
    damping: tuple[float, float],
    variance_weight: float,
) -> tuple[Tensor, list[Tensor]]:
    r"""Returns directions in the own features, best first, that maximise the
    weighted sum of their squared correlations with the views, and each view's
    best predictor of them. For one view and no damping this is plain CCA.
    """
    whiten = whitener(covariance, damping[0])
    total = variance_weight * whiten.t() @ covariance @ whiten
    predictors = []
    for side, weight in zip(sides, weights, strict=True):
        inverse = whitener(side.covariance, damping[1])
        agreement = whiten.t() @ side.cross @ inverse
        total = total + weight * agreement @ agreement.t()
        predictors.append(inverse @ agreement.t())
    vectors = torch.linalg.eigh(total.double())[1].flip(1).to(total.dtype)
    return whiten @ vectors, [predictor @ vectors for predictor in predictors]


def consensus(
    modalities: Sequence[EncodedModality],
    named_views: Mapping[str, View],
    nodes: Tensor,
    width: int,
    generator: Generator,
) -> Consensus:
    """Returns the targets of some warm nodes."""
    views = list(named_views.values())
    hoods = Neighborhoods(modalities, views, generator)
    own = hoods.own(hoods.sample)
    covariance = own.t() @ own / len(own)
    sides, credible = [], torch.zeros(len(views))
    for i, (name, view) in enumerate(named_views.items()):
        near = hoods.near(view, hoods.sample, hoods.generator)
        credible[i] = credibility(hoods, name, view, own, near)
        mean = near.mean(0)
        near = (near - mean) / len(own)
        sides.append(Side(mean, near.t() @ near * len(own), own.t() @ near))
    share = credible / redundancy(hoods)
    axes, predictors = canonical_axes(
        covariance, sides, share.tolist(), DAMPING, VARIANCE_WEIGHT
    )
    axes = _unit_variance(axes[:, :width], covariance)
    predictors = [
        _unit_variance(predictor[:, :width], side.covariance)
        for predictor, side in zip(predictors, sides, strict=True)
    ]
    correlation = torch.stack(
        [
            (axes * (side.cross @ predictor)).sum(0)
            for side, predictor in zip(sides, predictors, strict=True)
        ]
    ).clamp(min=0)

    # An axis weighs by the features' variance along it and by the agreement, so
    # a coarse view cannot make much of a direction that the features hardly
    # have.
    agreement = share.to(axes) @ correlation**2
    variance = (covariance @ axes).square().sum(0)
    importance = variance.sqrt() * (
        agreement / max(float(agreement.max()), 0.01) + FLOOR
    )
    pull = (correlation / FULL_CORRELATION).clamp(max=1) ** 2 * share.to(axes)[
        :, None
    ]
    pull *= PULL / max(float(share.sum()), 1) ** 0.5

    def blend(part: slice) -> Tensor:
        at = nodes[part]
        out, words = hoods.own(at) @ axes, _count_words(hoods, at)
        if words is not None:  # A bag of few words is a noisy witness.
            out *= (words / (words + HALF_NOISE_WORDS)).sqrt()[:, None]
        walker = make_generator(
            generator.initial_seed(), part.start, device=at.device
        )
        for view, side, predictor, weight in zip(
            views, sides, predictors, pull, strict=True
        ):
            if bool(weight.any()):
                out += (hoods.near(view, at, walker) - side.mean) @ (
                    predictor * weight
                )
        return out

    target = axes.new_empty(len(nodes), axes.size(1))
    size = 2**13 if hoods.table is None else len(nodes)
    for part in blocks(len(nodes), 1, size):
        target[part] = blend(part)
    target *= importance / (target.std(0, correction=0) + 1e-6)
    rotation = _mixing(width, generator).to(target)[
        importance.argsort(descending=True, stable=True).argsort()
    ]
    target = F.normalize(target @ rotation)

    strength = (correlation * importance**2).norm(dim=1).cpu() * credible
    trust = credible * strength / (strength.max() + 1e-30)
    overall = strength / (importance**2).norm().cpu().clamp(min=1e-30)
    # A coarse view that knows one axis would pull its cliques into clusters.
    second = correlation[:, :2].prod(1).sqrt().cpu() * credible
    fine = torch.tensor([fineness(hoods, view) for view in views])
    cohesive = torch.tensor(
        [cohesion(hoods, view, axes * importance) for view in views]
    )
    weights = (
        second.minimum(overall).lerp(overall, fine) / FULL_CORRELATION
    ).clamp(max=1) ** 3
    weights *= NEIGHBOR_WEIGHT * _noise(hoods) * share * cohesive
    # They will be averaged over all the views, junk included.
    weights *= len(views) / max(float(share.sum()), 1)
    return Consensus(target, trust.tolist(), weights.tolist())


def _mixing(width: int, generator: Generator) -> Tensor:
    """A rotation that leaves half of each axis in its own column and spreads
    the rest over all. The first columns still hold the strongest axes, and
    standardising the columns no longer blows up the weakest.
    """
    noise = torch.randn(width, width, generator=generator)
    return torch.linalg.matrix_exp((noise - noise.t()) * MIXING / width**0.5)


def _unit_variance(axes: Tensor, covariance: Tensor) -> Tensor:
    variance = (axes * (covariance @ axes)).sum(0)
    return axes * torch.where(
        variance > 1e-6 * variance.max(), variance.rsqrt(), 0.0
    )


def _noise(hoods: Neighborhoods) -> float:
    """The share of a node's features that is taken to be noise."""
    words = _count_words(hoods, hoods.sample)
    length = DENSE_WORDS if words is None else float(words.float().mean())
    return HALF_NOISE_WORDS / (length + HALF_NOISE_WORDS)


def _count_words(hoods: Neighborhoods, nodes: Tensor) -> Tensor | None:
    """Each node's number of words, if words are all that it has."""
    if hoods.one_hot or not all(m.encoder.is_text for m in hoods.modalities):
        return None
    bags = [modality[nodes][0].blocks[-1] for modality in hoods.modalities]
    counts = [bag.ptr.diff() for bag in bags if isinstance(bag, SparseMatrix)]
    return torch.stack(counts).sum(0)
