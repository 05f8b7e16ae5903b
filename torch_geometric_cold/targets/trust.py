"""How far each view can be believed, judged without labels."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.ops import View, whitener
from torch_geometric_cold.utils import make_generator

#: Either measure earns full trust at this value.
FULL = 0.8
#: Below this correlation, tight groups may have nothing to do with the nodes.
RELEVANT = 0.1
AXES = 3
PROBES = 32
WALKS = 30_000


def trust(view: View, x: Tensor, sample: Tensor, generator: Generator) -> float:
    """Returns a weight from 0, for random edges, to 1.

    A view earns it if neighbours predict a node's features :obj:`x`. Weak
    features keep that low on the best of graphs, so it also earns it if a
    node's neighbours are as like each other as they are like the node.
    """
    correlation = _correlation(view, x, sample, generator)
    cohesion = _cohesion(view, x, generator) * min(correlation / RELEVANT, 1)
    return min(max(correlation, cohesion) / FULL, 1.0)


def _correlation(
    view: View, x: Tensor, sample: Tensor, generator: Generator
) -> float:
    """The leading canonical correlations between nodes and their neighbours,
    on nodes that took no part in finding them.
    """
    # Random signs estimate the diagonal of a view that is never built.
    signs = torch.randint(2, (len(x), PROBES), generator=generator)
    signs = signs.to(x).mul_(2).sub_(1)
    diagonal = (signs * (view @ signs))[sample].mean(1, keepdim=True)
    near = F.normalize((view @ x)[sample] - diagonal * x[sample])

    order = torch.randperm(len(sample), generator=generator).to(x.device)
    order = order[view.has_neighbors[sample[order]]]
    if len(order) < 4:
        return 0.0
    own, near = _whiten(x[sample[order]]), _whiten(near[order])

    scores = []
    for fit in (0, 1):
        left, _, right = torch.linalg.svd(own[fit::2].t() @ near[fit::2])
        scores.append(
            F.cosine_similarity(
                own[1 - fit :: 2] @ left[:, :AXES],
                near[1 - fit :: 2] @ right[:AXES].t(),
                dim=0,
            )
        )
    return max(float(torch.cat(scores).mean()), 0.0)


def _cohesion(view: View, x: Tensor, generator: Generator) -> float:
    """The covariance between two neighbours of a node, over that between the
    node and either. The features' noise cancels in the ratio.
    """
    nodes = torch.randint(len(x), (WALKS,), generator=generator).to(x.device)
    walker = make_generator(generator.initial_seed(), device=x.device)
    first, second = view.step(nodes, walker), view.step(nodes, walker)
    distinct = (nodes != first) & (nodes != second) & (first != second)
    if not bool(distinct.any()):
        return 0.0
    own, first, second = (x[at[distinct]] for at in (nodes, first, second))
    center = first.mean(0)
    own, first, second = own - center, first - center, second - center
    direct, across = (own * (first + second)).mean(0), (first * second).mean(0)
    return max(float(2 * direct @ across / (direct @ direct + 1e-30)), 0.0)


def _whiten(x: Tensor) -> Tensor:
    x = x - x.mean(0)
    return x @ whitener(x.t() @ x)
