from collections.abc import Sequence

import torch
from torch import Generator, Tensor
from torch_geometric.data.datapipes import functional_transform

from torch_geometric_cold.data.leaks import SOFT_LABELS
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.features.prepare import (
    TOKEN_WIDTH,
    Tokens,
    fit_encoders,
)
from torch_geometric_cold.targets.linear_student import LinearStudent
from torch_geometric_cold.targets.soft_labels import soft_labels
from torch_geometric_cold.targets.supervision import Supervision
from torch_geometric_cold.utils import require_at_least, require_share

from .learned import LearnedTransform, with_cold_zeros


@functional_transform('soft_labels')
class SoftLabels(LearnedTransform):
    r"""Writes :obj:`y_soft`, of shape :obj:`[N, C]`: the soft labels that
    :class:`~torch_geometric_cold.ColdStartClassifier` trains on, with column
    :math:`c` for class :math:`c` (functional name: :obj:`soft_labels`).

    A node under :obj:`train_mask` keeps its label. Any other warm node gets

    .. math::
        \mathrm{softmax} \Big( b + w \, S + \sum_{v, k} \hat{A}_v^k \big(
        a_{vk} \, Y + e_{vk} (Y - \mathrm{softmax}(S)) \big) \Big),

    where :math:`S` are the scores of ridge models on its own and its
    neighbours' features, :math:`Y` is the label or else the prediction, and the
    weights are fitted on out-of-fold predictions. It reads warm nodes' features
    and edges and the labels under :obj:`train_mask`, nothing else. Cold rows
    are zeros, so :func:`~torch.nn.functional.cross_entropy` ignores them.

    Args:
        seed: Fixes the draw. Without it, :func:`torch.manual_seed` does.
        num_hops: The number of hops over which features are averaged.
        depth: The number of hops over which labels are spread.
        smoothing: The share that is replaced by a linear model's fit of the
            soft labels. It keeps a model of many columns from memorising what
            they cannot tell, but also hides what is not linear.
        regression: Whether :obj:`y` holds numbers. The result is then
            :obj:`[N, 1]`, in their unit.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    def __init__(
        self,
        seed: int | None = None,
        num_hops: int = 2,
        depth: int = 3,
        smoothing: float = 0.0,
        regression: bool = False,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        require_at_least(1, num_hops=num_hops, depth=depth)
        require_share(smoothing=smoothing)
        self.seed = seed
        self.num_hops = num_hops
        self.depth = depth
        self.smoothing = smoothing
        self.regression = regression
        self.node_type = node_type
        self.metapaths = metapaths

    def learn(self, warm: Subgraph, generator: Generator) -> dict[str, Tensor]:
        labels = Supervision.read(warm.graph, ~warm.keep, self.regression)
        tokens = Tokens.make(
            warm,
            fit_encoders(warm, generator),
            TOKEN_WIDTH,
            self.num_hops,
            generator,
        )
        truth, known = (x.to(warm.device) for x in labels.warm_targets())
        views = list(warm.views.values())
        target = soft_labels(
            tokens, views, truth, known, labels.task, generator, self.depth
        )
        if self.smoothing:
            nodes = torch.arange(warm.num_nodes, device=warm.device)
            linear = LinearStudent(
                tokens, target, nodes, labels.task, generator
            )
            target = target.lerp(linear.predictions(), self.smoothing)
        width = max(
            int(labels.classes[-1]) + 1, len(warm.graph.class_names or ())
        )
        out = target.new_zeros(warm.num_nodes, width)
        out[:, labels.classes] = target * labels.std + labels.mean
        return {SOFT_LABELS: with_cold_zeros(warm, out)}
