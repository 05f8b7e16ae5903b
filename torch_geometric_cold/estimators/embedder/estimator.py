import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.utils import Tags, TransformerTags
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.data.paths import COUNT, IDENTITY, Path
from torch_geometric_cold.data.reach_graph import ReachGraph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import ColdStartEstimator
from torch_geometric_cold.estimators.inference import from_features
from torch_geometric_cold.estimators.inputs import Nodes
from torch_geometric_cold.estimators.job import Job, Prepared
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.neighbors import (
    nearest_neighbors,
    own_features,
)
from torch_geometric_cold.features.prepare import fit_encoders
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.ops import Edges, View, mean_over
from torch_geometric_cold.targets.consensus import consensus, edge_prediction
from torch_geometric_cold.targets.path_choice import (
    candidates,
    choose_by_features,
)
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE
from torch_geometric_cold.utils import require_memory, sample_rows

from .network import EmbedderNetwork
from .objective import (
    EmbedderObjective,
    Neighborhoods,
    shared_columns,
    spare_shares,
)
from .recipe import RECIPES, CoCoMGRecipe

#: Walks start from at most this many nodes. An MLP learns no more from more.
MAX_ROOTS = 200_000
#: Under `use_edges`, the most that neighbours weigh beside a node.
NEIGHBOR_WEIGHT = 4.0
#: How hard a warm start holds embeddings to the earlier ones, by default.
HOLD = 0.5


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

    #: How well features predict each view's held-out edges, from 0 (no better
    #: than chance, as for random edges) to 1 (as well as for the best view).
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

    def _refuse_idle_arguments(self, job: Job) -> None:
        idle = job.recipe.idle_settings()
        if job.graph.is_proximity and not job.recipe.num_neighbors:
            idle['order'] = "the graph is already a proximity"
        for name, reason in idle.items():
            if getattr(self, name) is not None:
                raise ValueError(f"'{name}' has no effect, since {reason}")

    def _choose_paths(
        self, graph: ReachGraph, cold: Tensor, generator: Generator
    ) -> list[Path]:
        paths = [path for path in candidates(graph) if path.modality != COUNT]
        if graph.has_features and not graph.takes_raw_rows:
            # No raw row will come, and in a graph the view reads those links.
            paths = [path for path in paths if path.level != IDENTITY]
        nodes = (~cold).nonzero()[:, 0]
        return paths and choose_by_features(graph, paths, nodes, generator)

    def _prepare(self, job: Job) -> Prepared:
        self._refuse_idle_arguments(job)
        generator = job.runtime.generator(PREPARE)
        warm = Subgraph(job.graph, ~job.cold, job.recipe.normalize_edges)
        network = self._start(job, warm)
        modalities = network.read_warm(warm)
        network.note_inputs(modalities, job.earlier)
        columns = sum(map(shared_columns, own_features(modalities)))
        recipe = job.recipe.sized(warm.num_nodes, columns)
        # A warm start keeps the temperature, which shapes the whole space.
        network.tau = job.recipe.tau or network.tau or recipe.tau
        nodes = torch.arange(warm.num_nodes, device=warm.device)
        if recipe.proximity == 'walks':
            nodes = sample_rows(nodes, generator, MAX_ROOTS)
        own = own_features(modalities)
        neighbors, target = nodes.new_empty(2, 0), None
        if recipe.num_neighbors and network.model.num_views == 1:
            neighbors = nearest_neighbors(own, recipe.num_neighbors, generator)

        predicted = edge_prediction(own, warm.views, generator)
        best = max(predicted.values()) or 1.0
        views, weights = list(predicted), dict.fromkeys(predicted, 1.0)
        if neighbors.numel() > 0:  # So features say something of a node.
            views = [name for name in views if predicted[name] > 0] or views
            spare = max(share for m in own for share in spare_shares(m))
            # Neighbours count for more where a node has few features itself.
            most = NEIGHBOR_WEIGHT * (1 - spare) ** 2
            weights = {name: most * skill for name, skill in predicted.items()}
        is_trusted = any(predicted.values())
        # The feature view gets a quarter of the weight or more, and most of it
        # if the features predict no view, whose edges may then be noise.
        copies = -(-len(views) // 3) if is_trusted else len(views) + 1
        copies *= neighbors.numel() > 0
        if recipe.guide and not job.earlier:
            near = [_neighbor_view(neighbors, warm.num_nodes)] * copies
            target = consensus(
                modalities,
                [*map(warm.views.__getitem__, views), *near],
                network.model.channels[-1],
                generator,
            )
        # A warm start keeps its own, since a small batch cannot tell them.
        network.neighbor_weights = network.neighbor_weights or weights
        return Prepared(
            network,
            warm,
            modalities,
            read=warm.keep,
            schedule=recipe.schedule(len(nodes)),
            targets={
                'nodes': nodes,
                'target': target,
                'neighbors': neighbors,
                'copies': copies,
                'views': views,
            },
            fitted={'trust_': {k: v / best for k, v in predicted.items()}},
        )

    def _objective(self, job: Job, prepared: Prepared) -> EmbedderObjective:
        warm, targets = prepared.warm, dict(prepared.targets)
        recipe, views = replace(job.recipe, tau=prepared.network.tau), []
        for name in targets.pop('views'):
            # A view that is already a proximity is taken as it is.
            if job.graph.is_proximity and len(path := warm.path(name)) == 1:
                edges = path[0].edges.reverse().to(warm.device)
                views.append(Neighborhoods(View([edges], normalize=False), 1))
            else:
                views.append(Neighborhoods(warm.views[name], recipe.order))
        pairs, copies = targets.pop('neighbors'), targets.pop('copies')
        if copies:
            view = _neighbor_view(pairs, warm.num_nodes)
            members = pairs.unique()
            views += [Neighborhoods(view, recipe.order, members)] * copies
        network = prepared.network.to(job.runtime.device)
        earlier = None
        if job.earlier:
            earlier = copy.deepcopy(network).eval().requires_grad_(False)
            recipe = replace(recipe, guide=recipe.guide or HOLD)
        elif recipe.guide is None:
            recipe = replace(recipe, guide=recipe.guide_for(warm.num_nodes))
        return EmbedderObjective(
            network, prepared.inputs, views, recipe, earlier, **targets
        )

    def _finish(self, job: Job, prepared: Prepared, objective: Any) -> None:
        if job.recipe.norm and not job.earlier:
            nodes = sample_rows(objective.nodes, job.runtime.generator(PREPARE))
            rows = read_rows(prepared.inputs, nodes)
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
        count = 1 if recipe.shared_encoder else len(warm.views)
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


def _neighbor_view(pairs: Tensor, num_nodes: int) -> View:
    source, end = torch.cat([pairs, pairs.flip(0)], dim=1)
    return View([Edges(source, end, None, (num_nodes, num_nodes))])
