from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.utils import Tags, TransformerTags
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import ColdStartEstimator
from torch_geometric_cold.estimators.inference import from_features
from torch_geometric_cold.estimators.inputs import Nodes
from torch_geometric_cold.estimators.job import Job, Prepared
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import fit_encoders
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.ops import View, mean_over
from torch_geometric_cold.targets.consensus import consensus
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE
from torch_geometric_cold.utils import require_memory, sample_rows

from .network import EmbedderNetwork
from .objective import EmbedderObjective
from .recipe import RECIPES, CoCoMGRecipe

#: An MLP learns no more from more targets than this.
MAX_TARGETS = 200_000
#: Rows of n values are all equally noisy at a dropout rate of n / (n + this).
SPARE_VALUES, MAX_DROPOUT = 30, 0.75


class ColdStartEmbedder(ColdStartEstimator):
    """Learns, without labels, to embed a node from its features alone, with
    :class:`~torch_geometric_cold.nn.CoCoMG`. By default the embeddings have
    unit length and their axes are ordered by importance, so they may be cut
    short.

    Args:
        seed: Fixes the fit. Without it, :func:`torch.manual_seed` does.
        device: By default CUDA if there is one.
        verbose: Whether to show a progress bar on a terminal.
        recipe: ``'default'``, a :class:`CoCoMGRecipe`, or the authors' settings
            for a graph: ``'paper-acm'`` (or ``'paper'``), ``'paper-imdb'``,
            ``'paper-dblp'``, ``'paper-freebase'``. The arguments from
            :obj:`channels` to :obj:`guide` override its settings of the same
            names.
        precision: ``'auto'`` trains wide models in bfloat16 where the hardware
            has it, and ``'float32'`` never does.
        warm_start: Whether :meth:`fit` goes on from the fitted model, so that
            new embeddings stay comparable with old ones.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    _kind = 'embedder'
    _network_class = EmbedderNetwork
    _recipes, _shape = RECIPES, ('channels',)

    #: How much each view tells about the nodes, from 0 (nothing, as for random
    #: edges) to 1 (as much as the best). The paper's recipes do not measure it.
    trust_: dict[str, float]

    def __init__(
        self,
        seed: int | None = None,
        device: str | torch.device | None = None,
        verbose: bool = True,
        *,
        recipe: str | CoCoMGRecipe = 'default',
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
            nodes: Raw rows, a matrix, a dict of modalities, or a graph.
            use_edges: Whether a node that has edges also uses its neighbours.
                The result stays in the same space.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        return self._infer(self._read(nodes), use_edges, index)

    def fit_transform(
        self, data: AnyData | Graph, y: Any = None, **options: Any
    ) -> Tensor:
        """Fits, and embeds every node from its features."""
        return self.fit(data, **options).transform(data)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=['float32'])
        return tags

    def _prepare(self, job: Job) -> Prepared:
        recipe, generator = job.recipe, job.runtime.generator(PREPARE)
        warm = Subgraph(job.graph, ~job.cold, recipe.normalize_edges)
        network = self._start(job, warm)
        modalities = network.read_warm(warm)
        network.mark_rare(modalities, job.earlier)
        nodes = torch.arange(warm.num_nodes, device=warm.device)
        if recipe.proximity == 'exact':
            recipe = replace(recipe, batch_size=len(nodes))
        elif not (recipe.alpha or recipe.beta):
            nodes = sample_rows(nodes, generator, MAX_TARGETS)

        if not any(encoder.is_text for encoder in network.encoders.values()):
            # Few dense rows are soon memorised, which costs the new ones.
            steps = min(recipe.steps, max(len(nodes) // 8, 80))
            recipe = replace(recipe, steps=steps)

        target, weights, fitted = None, [1.0] * len(warm.views), {}
        if recipe.guide:
            width = network.model.channels[-1]
            target, trust, weights = consensus(
                modalities, warm.views, nodes, width, generator
            )
            fitted['trust_'] = dict(zip(warm.views, trust, strict=True))
            if job.earlier:
                target = self._comparable(target, warm, nodes)
        network.neighbor_weights = dict(zip(warm.views, weights, strict=True))
        return Prepared(
            network,
            warm,
            modalities,
            read=warm.keep,
            schedule=recipe.schedule(len(nodes)),
            targets={'nodes': nodes, 'target': target},
            fitted=fitted,
        )

    def _objective(self, job: Job, prepared: Prepared) -> EmbedderObjective:
        recipe, warm = job.recipe, prepared.warm
        # A view that is already a proximity is taken as it is.
        proximities = [
            (
                View(
                    [path[0].edges.reverse().to(warm.device)], normalize=False
                ),
                1,
            )
            if job.graph.is_proximity and len(path := warm.path(name)) == 1
            else (view, recipe.order)
            for name, view in warm.views.items()
        ]
        rates = [
            _dropout_rate(*block) if recipe.dropout is None else 0.0
            for m in prepared.inputs
            for block in zip(m.encoder.blocks, m.values_per_row(), strict=True)
        ]
        return EmbedderObjective(
            prepared.network.to(job.runtime.device),
            prepared.inputs,
            proximities,
            rates=rates,
            recipe=recipe,
            **prepared.targets,
        )

    def _finish(self, job: Job, prepared: Prepared, objective: Any) -> None:
        if job.recipe.guide and not job.earlier:
            rows = read_rows(prepared.inputs, _spaced(objective.nodes))
            prepared.network.sort_outputs(rows.to(job.runtime.device))

    def _start(self, job: Job, warm: Subgraph) -> EmbedderNetwork:
        recipe, generator = job.recipe, job.runtime.generator(INITIALIZE)
        if job.earlier:
            if list(warm.views) != self.views_:
                raise ValueError(
                    f"'warm_start' needs the views {self.views_} (got "
                    f"{list(warm.views)})"
                )
            network = job.earlier.extended(warm, generator)
            network.model.dropout = network.arguments['dropout'] = (
                recipe.dropout or 0.0
            )
            return network

        encoders = fit_encoders(warm, generator, keep_ids=True)
        for name, encoder in encoders.items():
            if (
                recipe.sum_bags_to_one
                and encoder.is_text
                and encoder.width <= 2**22
            ):
                encoders[name] = FeatureEncoder.linear(
                    torch.ones(encoder.width), 1
                )
        width = sum(encoder.out_width for encoder in encoders.values())
        count = len(warm.views) if recipe.alpha or recipe.beta else 1
        # A weight, its gradient and Adam's two moments.
        require_memory(
            16 * width * count * max(recipe.channels, default=0),
            f"The first layer for {width:,} features",
            "Drop rare features, or hash them into fewer columns",
            job.runtime.device,
        )
        arguments = {
            'in_channels': width,
            'channels': recipe.channels,
            'num_views': count,
            'dropout': recipe.dropout or 0.0,
            'norm': recipe.norm,
        }
        return EmbedderNetwork(encoders, arguments).initialize(generator)

    @torch.no_grad()
    def _comparable(
        self, target: Tensor, warm: Subgraph, nodes: Tensor
    ) -> Tensor:
        """Rotates the target of some nodes onto their embeddings so far
        (orthogonal Procrustes). Each row then moves up to halfway to its own,
        as far as the two agree: one with new words has yet to find its place.
        """
        inputs = [warm.inputs[name] for name in self.network_.encoders]
        old = F.normalize(
            from_features(self.network_, inputs, nodes).to(target)
        )
        left, _, right = torch.linalg.svd(target.t() @ old)
        target = target @ left @ right
        agreement = (target * old).sum(1, keepdim=True).clamp(min=0)
        return F.normalize(target + agreement**4 * old)

    def _with_edges(
        self, nodes: Nodes, views: dict[str, View], index: Tensor
    ) -> Tensor:
        network = self.network_

        def embed(at: Tensor) -> Tensor:
            return from_features(network, nodes.modalities, at).to(at.device)

        own = embed(index)
        z = F.normalize(own) + mean_over(
            F.normalize(view.powers_at(index, embed, 1)[0]).mul_(
                network.neighbor_weights[name]
            )
            for name, view in views.items()
        )
        return F.normalize(z) * own.norm(dim=1, keepdim=True)


def _spaced(rows: Tensor) -> Tensor:
    return rows[:: len(rows) // 10_000 + 1]


def _dropout_rate(kind: str, count: float) -> float:
    """For a block with so many values a row. A bag must keep a word, and
    measurements can spare none.
    """
    spare = {'bag': max(count - 1, 0), 'embedding': count / 16}.get(kind, 0)
    least = 0.5 if kind == 'bag' and spare > 1 else 0.0
    return min(max(spare / (spare + SPARE_VALUES), least), MAX_DROPOUT)
