"""How far each view can be believed, judged without labels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.ops import SparseMatrix, View, map_values, whitener

from .neighborhoods import Neighborhoods

#: The leading canonical correlations that are averaged.
AXES = 3
#: A held-out correlation of this much above chance is beyond doubt.
CLEAR = 0.15
#: A column that is this alike between neighbours is what made the view.
RESTATED = 0.55
PAIRS = 4000
#: A view of fewer separate neighbourhoods than this is coarse.
FINE_GROUPS = 50


def credibility(
    hoods: Neighborhoods, name: str, view: View, own: Tensor, near: Tensor
) -> float:
    """Returns 0 for random edges, and 1 if neighbours clearly tell something
    of a node that goes beyond a column from which the view was made.

    Args:
        own: The features of :obj:`hoods.sample`.
        near: Their neighbours' average.
    """
    restated = None if hoods.one_hot else _restated_columns(hoods, name, view)
    if restated is not None:
        restated = restated - restated.mean(0)
        solver = restated @ whitener(restated.t() @ restated, 1e-4)
        own = own - solver @ (solver.t() @ own)
    rows = view.has_neighbors[hoods.sample].nonzero()[:, 0]
    if len(rows) < 8:
        return 0.0
    rows = rows[
        torch.randperm(len(rows), device=rows.device, generator=hoods.generator)
    ]
    correlation = _held_out_correlation(own[rows], near[rows])
    return min(max((correlation - len(rows) ** -0.5) / CLEAR, 0.0), 1.0)


def redundancy(hoods: Neighborhoods) -> Tensor:
    """For each view, how many views join the same nodes, itself included."""
    if len(hoods.views) == 1:
        return torch.ones(1)
    count = hoods.views[0].num_nodes
    probe = torch.randn(
        count, 4, device=hoods.sample.device, generator=hoods.generator
    )
    sketches = []
    for view in hoods.views:
        # Leaves out the node's own share, which all sparse views have in
        # common.
        image, own = (view @ probe)[hoods.sample], probe[hoods.sample]
        image -= view.diagonal[hoods.sample].unsqueeze(1) * own
        sketches.append(image.flatten())
    sketch = F.normalize(torch.stack(sketches))
    return (sketch @ sketch.t()).square().sum(1).clamp(min=1).cpu()


def cohesion(hoods: Neighborhoods, view: View, axes: Tensor) -> float:
    """The covariance between two neighbours of a node, over that between the
    node and either. The features' noise cancels, which leaves the homophily.
    """
    nodes = _starts(hoods, 3 * PAIRS)
    first, second = hoods.walk(view, nodes, 1), hoods.walk(view, nodes, 1)
    distinct = (nodes != first) & (nodes != second) & (first != second)
    if int(distinct.sum()) < 8:  # No node has two neighbours.
        return 0.5
    own, first, second = (
        hoods.own(at[distinct]) @ axes for at in (nodes, first, second)
    )
    center = first.mean(0)
    own, first, second = own - center, first - center, second - center
    direct, across = (own * (first + second)).mean(0), (first * second).mean(0)
    return min(
        max(float(2 * direct @ across / (direct @ direct + 1e-30)), 0.0), 1.0
    )


def fineness(hoods: Neighborhoods, view: View) -> float:
    """From 0 to 1, as a view goes from one clique to many neighbourhoods."""
    probe = torch.randn(
        view.num_nodes, 8, device=hoods.sample.device, generator=hoods.generator
    )
    # Averaging over a 1 / k share of the nodes leaves k / N of the variance.
    groups = float((view @ probe).square().mean()) * view.num_nodes
    return min(groups / FINE_GROUPS, 1.0)


def _starts(hoods: Neighborhoods, count: int) -> Tensor:
    sample = hoods.sample
    return sample[
        torch.randint(
            len(sample),
            (count,),
            device=sample.device,
            generator=hoods.generator,
        )
    ]


def _held_out_correlation(own: Tensor, near: Tensor) -> float:
    """The leading canonical correlations between nodes and their neighbours,
    on nodes that took no part in finding them.
    """
    own, near = (x - x.mean(0) for x in (own, near))
    own, near = (x @ whitener(x.t() @ x) for x in (own, near))
    scores = []
    for fit in (0, 1):
        cross = own[fit::2].t() @ near[fit::2]
        left = torch.linalg.eigh((cross @ cross.t()).double())[1][
            :, -AXES:
        ].float()
        right = cross.t() @ left
        scores.append(
            F.cosine_similarity(
                own[1 - fit :: 2] @ left, near[1 - fit :: 2] @ right, dim=0
            )
        )
    return float(torch.cat(scores).mean())


def _restated_columns(
    hoods: Neighborhoods, name: str, view: View
) -> Tensor | None:
    """Returns the sample's values in the columns that neighbours share almost
    by definition, as when a table's column is also one of its relations.
    """
    nodes = _starts(hoods, PAIRS)
    others = hoods.walk(view, nodes, 1)
    nodes, others = nodes[nodes != others], others[nodes != others]
    if len(nodes) < 8:
        return None
    found = []
    for modality in hoods.modalities:
        # Each relation beside each view would cost their number squared.
        relation = modality.modality.relation
        if relation is not None and not name.endswith(f'__{relation}'):
            continue
        left, right = modality[nodes][0], modality[others][0]
        rows = modality[hoods.sample][0]
        for kind, a, b, x in zip(
            modality.encoder.blocks,
            left.blocks,
            right.blocks,
            rows.blocks,
            strict=True,
        ):
            mean = (_column_means(a) + _column_means(b)) / 2
            variance = (
                _column_means(_product(a, a)) + _column_means(_product(b, b))
            ) / 2 - mean**2
            shared = _column_means(_product(a, b)) - mean**2
            alike = shared / variance.clamp(min=1e-12)
            strongest = (shared * (alike > RESTATED)).argmax()
            if alike[strongest] <= RESTATED:
                continue
            chosen = modality.encoder.same_source(kind, int(strongest)) | (
                alike > 0.9
            ) & (shared > shared[strongest] / 20)
            ids = chosen.nonzero()[:64, 0]
            found.append(x @ F.one_hot(ids, x.shape[1]).t().float())
    return torch.cat(found, dim=1) if found else None


def _column_means(x: Tensor | SparseMatrix) -> Tensor:
    if isinstance(x, Tensor):
        return x.mean(0)
    return x.value.new_zeros(x.width).index_add_(0, x.col, x.value) / len(x)


def _product(a: Any, b: Any) -> Tensor | SparseMatrix:
    """The element-wise product of two matrices in one layout."""
    if isinstance(a, Tensor) or a is b:
        return a * b if isinstance(a, Tensor) else map_values(a, torch.square)
    return SparseMatrix.from_tensor(a.to_sparse() * b.to_sparse())
