import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import ColdStartEstimator
from torch_geometric_cold.estimators.inference import from_features
from torch_geometric_cold.features.encoder import FeatureEncoder
from torch_geometric_cold.features.rows import all_nodes, sparsify
from torch_geometric_cold.ops import Matrix, View, count_nonzero
from torch_geometric_cold.targets.consensus import consensus, smoothed
from torch_geometric_cold.training.checkpoint import Checkpoint
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE
from torch_geometric_cold.training.runtime import Runtime
from torch_geometric_cold.utils import (
    require_at_least,
    require_choice,
    require_memory,
    sample_rows,
)

from .network import EmbedderNetwork
from .objective import EmbedderObjective


class ColdStartEmbedder(ColdStartEstimator):
    r"""Learns, without labels, to embed a node from its features alone, with
    :class:`~torch_geometric_cold.nn.CoCoMG`. The loss is

    .. math::
        \alpha \, \text{local} + \beta \, (\text{consistency} + \gamma \,
        \text{decorrelation}) + \text{guide} \cdot V (1 - \cos(z, t)),

    for :math:`V` views, where :math:`t` is what a node's features and
    neighbourhoods agree on. A setting left at :obj:`None` follows the recipe.

    Args:
        seed: Fixes the fit. Without it, :func:`torch.manual_seed` does.
        device: By default CUDA if there is one.
        verbose: Whether to show a progress bar.
        recipe: ``'default'``, or ``'paper'`` for the paper's objective and
            its settings for ACM.
        channels: The width of each layer. The last is the embedding's.
        epochs: The most passes over the nodes. By default it follows the size
            of the graph.
        patience: Stops after this many epochs without a lower loss. By default
            a third of them, and at least ten.
        lr: The learning rate.
        dropout: The dropout rate on the features. By default 0.4, and up to
            0.75 for long bags of words.
        order: The power of :math:`\hat{A}` that gives :math:`W`.
        proximity: ``'walks'`` samples :math:`W` in mini-batches, and
            ``'exact'`` forms it and encodes every node in each step.
        num_rows: The rows of :math:`W` that a step samples. By default 32 for
            walks, and all for the exact loss.
        tau: The local term's inverse temperature.
        alpha: The weight of the local term.
        beta: The weight of the two correlation terms.
        gamma: The weight of decorrelation within those.
        guide: The weight of the guide.
        precision: ``'auto'`` trains in bfloat16 where the hardware has it,
            and ``'float32'`` never does.
        warm_start: Whether :meth:`fit` continues, briefly, from the fitted
            model.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    #: How far each view was believed, from 0 for random edges to 1.
    trust_: dict[str, float]

    _network_class = EmbedderNetwork
    _loss_weights = ('alpha', 'beta', 'gamma', 'guide')
    _recipes = {
        'default': dict(
            channels=(256, 64),
            epochs=None,
            patience=None,
            batch_size=512,
            lr=0.01,
            dropout=None,
            modality_dropout=0.15,
            order=2,
            proximity='walks',
            num_rows=None,
            tau=1.0,
            alpha=0.05,
            beta=0.05,
            gamma=0.1,
            guide=1.0,
            anneal=True,
            norm=True,
            rows_sum_to_one=False,
            steps=300,
            least_epochs=4,
        ),
        'paper': dict(
            channels=(256, 256, 128, 128),
            epochs=200,
            patience=None,
            batch_size=512,
            lr=0.005,
            dropout=0.5,
            modality_dropout=0.0,
            order=3,
            proximity='exact',
            num_rows=None,
            tau=1.0,
            alpha=5.0,
            beta=1.0,
            gamma=0.1,
            guide=0.0,
            anneal=False,
            norm=False,
            rows_sum_to_one=True,
        ),
    }

    def __init__(
        self,
        seed: int | None = None,
        device: str | torch.device | None = None,
        verbose: bool = True,
        *,
        recipe: str = 'default',
        channels: Sequence[int] | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        lr: float | None = None,
        dropout: float | None = None,
        order: int | None = None,
        proximity: str | None = None,
        num_rows: int | None = None,
        tau: float | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        gamma: float | None = None,
        guide: float | None = None,
        precision: str = 'auto',
        warm_start: bool = False,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        self.seed = seed
        self.device = device
        self.verbose = verbose
        self.recipe = recipe
        self.channels = channels
        self.epochs = epochs
        self.patience = patience
        self.lr = lr
        self.dropout = dropout
        self.order = order
        self.proximity = proximity
        self.num_rows = num_rows
        self.tau = tau
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.guide = guide
        self.precision = precision
        self.warm_start = warm_start
        self.node_type = node_type
        self.metapaths = metapaths

    def transform(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> Tensor:
        """Returns an embedding for each node, in order.

        Args:
            nodes: A matrix, a dict of modalities, or a graph.
            use_edges: Whether a node that has edges also uses its neighbours.
                The result stays in the same space.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        return self._infer(nodes, use_edges, index)

    def fit_transform(self, data: AnyData) -> Tensor:
        """Fits, and embeds every node from its features."""
        return self.fit(data).transform(data)

    def _fit(
        self,
        graph: Graph,
        cold: Tensor,
        settings: dict[str, Any],
        runtime: Runtime,
        checkpoint: Checkpoint | None,
    ) -> None:
        require_choice(('walks', 'exact'), proximity=settings['proximity'])
        require_at_least(1, order=settings['order'])
        if self.num_rows is not None:
            require_at_least(1, num_rows=self.num_rows)
        graph = graph.subgraph(~cold)
        continues, generator = self._continues, runtime.generator(PREPARE)
        network = self._start(graph, settings, runtime).to(runtime.device)
        self.network_, self.views_ = network, list(graph.views)
        modalities = list(
            map(sparsify, graph.modalities.values(), network.scalers)
        )

        guide, weights = None, [1.0] * len(graph.views)
        if settings['guide']:
            guide, weights = consensus(
                modalities,
                network.scalers,
                list(graph.views.values()),
                network.model.channels[-1],
                generator,
            )
            if continues:
                guide = self._align(guide, modalities, generator)
        self.trust_ = dict(zip(graph.views, weights, strict=True))
        # A view that is already a proximity is taken as it is.
        views = [
            (View([path[0].edges.reverse()], normalize=False), 1)
            if graph.is_proximity and len(path) == 1
            else (graph.views[name], settings['order'])
            for name, path in graph.paths.items()
        ]
        objective = EmbedderObjective(
            network, modalities, views, guide, settings
        )

        size = graph.num_nodes if objective.exact else settings['batch_size']
        schedule = self._schedule(settings, graph.num_nodes, size, continues)
        self._train(objective, schedule, runtime, checkpoint, graph)

    def _start(
        self, graph: Graph, settings: dict[str, Any], runtime: Runtime
    ) -> EmbedderNetwork:
        if self._continues:
            if list(graph.views) != self.views_:
                raise ValueError(
                    f"'warm_start' needs the views {self.views_} "
                    f"(got {list(graph.views)})"
                )
            return copy.deepcopy(self.network_)

        generator, scalers = runtime.generator(INITIALIZE), {}
        rates = []
        for name, modality in graph.modalities.items():
            sample = modality.sample(generator)
            scalers[name] = FeatureEncoder.fit(sample)
            rates.append(_bearable_dropout(sample, scalers[name]))
            if settings['rows_sum_to_one'] and scalers[name].kind == 'bag':
                scalers[name] = FeatureEncoder(modality.width, 'sum')
        dropout = settings['dropout']
        width = sum(scaler.width for scaler in scalers.values())
        # A weight, its gradient and Adam's two moments.
        require_memory(
            16
            * width
            * len(graph.views)
            * int(torch.tensor(settings['channels']).max()),
            f"The first layer for {width:,} features",
            "Drop rare features, or hash them into fewer columns",
        )
        return EmbedderNetwork(
            scalers,
            {
                'in_channels': width,
                'channels': settings['channels'],
                'num_views': len(graph.views),
                'dropout': min(rates) if dropout is None else dropout,
                'norm': settings['norm'],
            },
            generator,
        )

    @torch.no_grad()
    def _align(
        self,
        guide: Tensor,
        modalities: list[Modality],
        generator: torch.Generator,
    ) -> Tensor:
        """Rotates the guide onto the embeddings so far, so that new ones stay
        comparable with old ones.
        """
        nodes = sample_rows(all_nodes(modalities[0]), generator)
        old = from_features(self.network_, modalities, nodes).to(guide.device)
        left, _, right = torch.linalg.svd(guide[nodes].t() @ old)
        return guide @ (left @ right)

    def _with_edges(
        self, modalities: list[Modality], views: dict[str, View], nodes: Tensor
    ) -> Tensor:
        def embed(nodes: Tensor) -> Tensor:
            return from_features(self.network_, modalities, nodes).to(
                nodes.device
            )

        own = embed(nodes)
        z = smoothed(
            F.normalize(own),
            (view.propagate_at(nodes, embed) for view in views.values()),
            [self.trust_[name] for name in views],
        )
        return F.normalize(z) * own.norm(dim=1, keepdim=True)


def _bearable_dropout(sample: Matrix, scaler: FeatureEncoder) -> float:
    """At a rate of n / (n + 25), bags of n words are all equally noisy."""
    words = count_nonzero(sample) / len(sample) if scaler.kind == 'bag' else 0
    return min(max(words / (words + 25), 0.4), 0.75)
