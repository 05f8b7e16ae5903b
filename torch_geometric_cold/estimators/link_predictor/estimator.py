from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.data.features import RELATION
from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import ColdStartEstimator
from torch_geometric_cold.estimators.inference import from_features, home_device
from torch_geometric_cold.estimators.inputs import Nodes
from torch_geometric_cold.estimators.job import Job, Prepared
from torch_geometric_cold.features.prepare import (
    encode_modalities,
    fit_encoders,
)
from torch_geometric_cold.features.rows import EncodedModality, Rows, read_rows
from torch_geometric_cold.nn.init import reset_layers
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE, train
from torch_geometric_cold.utils import blocks, cpu_by_default, require_at_least

from .candidates import RELATED, read_candidates
from .known import from_graph, from_rows
from .network import LinkNetwork
from .objective import QueryObjective, RankerObjective
from .ranker import SPACES, LookAlikes, Ranker, Shortlist
from .recipe import RECIPES, LinkRecipe
from .search import MAX_ENTRIES, FeatureIndex

if TYPE_CHECKING:
    import pandas as pd

#: A batch of queries holds this many similarities, and at most this many rows.
SEARCH_ELEMENTS, SEARCH_ROWS = 2**24, 128
#: The share of the warm nodes that is held out to train the ranker.
HOLD_OUT = 0.15
#: Links alone cannot teach that a row with the same title or a rare shared
#: value is related, so those cosines count this much on top.
RELATED_SIMILARITY = 15.0


class ColdStartLinkPredictor(ColdStartEstimator):
    """Learns, without labels, whom a node will link to, from its features.

    A node's look-alikes, in its encoded features and in a learned embedding,
    vote for their own neighbours. A small model, trained on nodes that the
    embedding has not seen, ranks the candidates. The fitted model holds the
    warm nodes' encoded features and links, so it needs no graph.

    Args:
        seed: Fixes the fit. Without it, :func:`torch.manual_seed` does.
        device: By default CUDA if there is one.
        verbose: Whether to show a progress bar on a terminal.
        recipe: ``'default'`` or a :class:`LinkRecipe`.
        epochs: Overrides the recipe's.
        precision: As for :class:`ColdStartClassifier`.
        node_type: The target node type, where it cannot be told.
    """

    _kind = 'link predictor'
    _network_class = LinkNetwork
    _recipes = RECIPES
    metapaths: Sequence[Metapath] | None = None

    def __init__(
        self,
        seed: int | None = None,
        device: str | torch.device | None = None,
        verbose: bool = True,
        *,
        recipe: str | LinkRecipe = 'default',
        epochs: int | None = None,
        precision: str = 'auto',
        node_type: str | None = None,
    ) -> None:
        self.seed = seed
        self.device = device
        self.verbose = verbose
        self.recipe = recipe
        self.epochs = epochs
        self.precision = precision
        self.node_type = node_type

    def predict(
        self,
        nodes: Any,
        k: int = 10,
        view: Any = None,
        *,
        use_edges: bool = False,
        index: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns each node's likeliest links, best first, as positions in the
        fitted graph and their scores, each ``[n, k]``. A score is the
        candidate's expected share of the node's links. Beyond the recipe's
        :obj:`shortlist` it is zero, and candidates go by their votes alone.
        Known links help, and are left out while other candidates remain.

        Args:
            nodes: Raw rows, a matrix, a dict of modalities, or a graph.
            k: How many. At most the number of candidates.
            view: A view's name, relation or far node type. A direct view ranks
                warm nodes, and any other the nodes at its far end.
                ``'related'`` ranks warm nodes by all views, and is the default
                where there are several.
            use_edges: Whether a graph's edges count as known links, as a raw
                row's own always do.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        nodes, view = self._read(nodes), self.resolve_view(view)
        found, score = self._rank(nodes, k, view, use_edges, index)
        home = home_device(nodes.modalities)
        return self.network_.rankers[view].data.positions[found].to(
            home
        ), score.to(home)

    def predict_frame(
        self,
        nodes: Any,
        k: int = 10,
        view: Any = None,
        *,
        use_edges: bool = False,
        index: Any = None,
    ) -> 'pd.DataFrame':
        """Returns a pandas table with :obj:`k` lines for each node, under its
        own index: the candidate's ``id``, its ``rank`` from 1 and its
        ``score``.
        """
        import pandas as pd

        nodes, view = self._read(nodes), self.resolve_view(view)
        found, score = self._rank(nodes, k, view, use_edges, index)
        ranker, found = self.network_.rankers[view], found.flatten()
        ids = ranker.data.positions[found].tolist()
        if ranker.ids is not None:
            ids = [ranker.ids[i] for i in found.tolist()]
        rows = nodes.frame_index(nodes.positions(index))
        return pd.DataFrame(
            {
                'id': ids,
                'rank': np.tile(np.arange(1, k + 1), len(rows)),
                'score': score.flatten().cpu().numpy(),
            },
            (rows.rename('query') if rows.name == 'id' else rows).repeat(k),
        )

    def query_vectors(self, nodes: Any, *, index: Any = None) -> Tensor:
        """Returns vectors for an outside inner-product index of the
        :meth:`key_vectors`. That route skips the votes and the ranker.
        """
        return F.pad(
            self._infer(self._read(nodes), False, index), (0, 1), value=1.0
        )

    def key_vectors(self, view: Any = None) -> tuple[Tensor, Tensor]:
        """Returns the candidates' positions in the graph, and their vectors."""
        ranker = self.network_.rankers[self.resolve_view(view)]
        return ranker.data.positions.to('cpu', copy=True), ranker.keys(
            self.network_.embeddings
        ).cpu()

    def resolve_view(self, view: Any = None) -> str:
        """Returns the full name of the view that :obj:`view` stands for."""
        check_is_fitted(self, 'network_')
        names = [name for name in self.network_.rankers if name != RELATED]
        view = '__'.join(view) if isinstance(view, tuple) else view
        if view is None and len(names) == 1:
            return names[0]
        if view in (None, RELATED, self.node_type_):
            return RELATED if RELATED in self.network_.rankers else names[0]
        found = [name for name in names if str(view) == name]
        found = found or [
            name for name in names if f'__{view}__' in f'__{name}__'
        ]
        if len(found) != 1:
            raise ValueError(
                f"'view' must name one of {[*names, RELATED]} (got {view!r})"
            )
        return found[0]

    @torch.no_grad()
    def _rank(
        self, nodes: Nodes, k: int, view: str, use_edges: bool, index: Any
    ) -> tuple[Tensor, Tensor]:
        network, ranker = self.network_, self.network_.rankers[view]
        require_at_least(1, k=k)
        if k > len(ranker):
            raise ValueError(
                f"'k' is {k}, but the view has {len(ranker)} candidates"
            )
        with (
            cpu_by_default(),
            torch.autocast(network.device.type, enabled=False),
        ):
            index = nodes.positions(index)
            count = len(nodes if index is None else index)
            found = torch.empty(
                count, k, dtype=torch.long, device=network.device
            )
            score = torch.empty(count, k, device=network.device)
            known = self._known_links(nodes, view, use_edges)
            if index is not None:
                known = {v: x[index.to(x.device)] for v, x in known.items()}
            for part in _batches(network, count, k):
                rows = network.encode(
                    nodes.modalities, part if index is None else index[part]
                )
                links = {v: x[part] for v, x in known.items()}
                found[part], score[part] = self._rank_rows(rows, links, k, view)
        return found, score

    def _known_links(
        self, nodes: Nodes, view: str, use_edges: bool
    ) -> dict[str, SparseMatrix]:
        """Reads the links of those views that count in ranking one."""
        network = self.network_
        # Known relations have a space of their own in the related view.
        rankers = {
            name: ranker
            for name, ranker in network.rankers.items()
            if name == view
            or view == RELATED
            and f'{RELATION}{ranker.node_type}' not in network.encoders
        }
        if use_edges:
            return from_graph(nodes.graph, rankers)
        if nodes.table is None or self.schema_ is None:
            return {}
        links = self.schema_.read_links(nodes.table, rankers)
        return from_rows(links, rankers, len(nodes))

    def _rank_rows(
        self, rows: Rows, links: dict[str, SparseMatrix], k: int, view: str
    ) -> tuple[Tensor, Tensor]:
        network, rankers = self.network_, self.network_.rankers
        answered = [
            x for v, x in links.items() if v == view or not rankers[v].node_type
        ]
        query, spaces = network.search(rows, known=links)
        spare = sum(int(x.ptr.diff().max()) for x in answered)
        shortlist = network.shortlist(view, query, spaces, k + spare)
        scores = rankers[view](shortlist.signals)
        if view == RELATED:
            scores += RELATED_SIMILARITY * _likeness(shortlist, spaces)
        # Further candidates keep the order of their votes, so that the first
        # ones and their scores do not depend on k.
        scores[:, network.shortlist_size :] = -1e30
        pairs = torch.arange(len(query), device=query.device)[:, None] << 32
        for x in answered:
            is_known = torch.isin(
                pairs | shortlist.candidates, x.row << 32 | x.col
            )
            scores[is_known] = -torch.inf
        scores, best = scores.sort(dim=1, descending=True, stable=True)
        shares = scores.softmax(1).where(scores > -1e30, 0.0)
        return shortlist.candidates.gather(1, best[:, :k]), shares[:, :k]

    def _prepare(self, job: Job) -> Prepared:
        recipe, generator = job.recipe, job.runtime.generator(PREPARE)
        warm = Subgraph(job.graph, ~job.cold, recipe.normalize_edges)
        encoders = fit_encoders(warm, generator)
        modalities = encode_modalities(warm, encoders)
        features = modalities[: len(job.graph.modalities)]
        arguments = {
            'in_channels': sum(
                modality.encoder.out_width for modality in features
            ),
            'channels': recipe.channels,
            'dropout': 0.0,
            'norm': True,
        }
        network = LinkNetwork(
            encoders, arguments, recipe.look_alikes, recipe.shortlist
        )
        network.initialize(job.runtime.generator(INITIALIZE))
        network.note_inputs(features)
        count = min(int(HOLD_OUT * warm.num_nodes), recipe.num_held_out)
        held = torch.randperm(warm.num_nodes, generator=generator)[:count]
        return Prepared(
            network,
            warm,
            modalities,
            read=warm.keep,
            schedule=recipe.schedule(warm.num_nodes - count),
            targets={
                'held': held.to(warm.device),
                'generator': generator.get_state().to(warm.device),
            },
            fitted={},
        )

    def _objective(self, job: Job, prepared: Prepared) -> QueryObjective:
        network, warm = prepared.network, prepared.warm
        return QueryObjective(
            network.to(job.runtime.device),
            prepared.inputs[: network.num_features],
            list(warm.views.values()),
            index_to_mask(prepared.targets['held'], warm.num_nodes),
            job.recipe,
        )

    def _finish(self, job: Job, prepared: Prepared, objective: Any) -> None:
        """Indexes the warm nodes, and fits a ranker for each view."""
        network, warm, held = (
            prepared.network,
            prepared.warm,
            prepared.targets['held'],
        )
        generator = Generator().set_state(prepared.targets['generator'].cpu())
        with torch.no_grad():
            inputs = [warm.inputs[name] for name in network.encoders]
            network.embeddings = from_features(network, inputs, None)
        modalities, count = prepared.inputs, network.num_features
        for part in (modalities[:count], modalities[count:]):
            network.indexes.append(FeatureIndex.build(part, generator))
        for name, view in read_candidates(warm, generator).items():
            network.add_ranker(name, _new_ranker(job, generator, **view))
        network.to(job.runtime.device)
        if len(held) > 0:
            self._fit_rankers(job, network, modalities, held, generator)

    @staticmethod
    def _fit_rankers(
        job: Job,
        network: LinkNetwork,
        modalities: list[EncodedModality],
        held: Tensor,
        generator: Generator,
    ) -> None:
        recipe = replace(
            job.recipe,
            epochs=None,
            steps=job.recipe.ranker_steps,
            batch_size=64,
        )
        batches = [held[part] for part in _batches(network, len(held))]
        searches = []
        for nodes in batches:
            rows = read_rows(modalities, nodes).to(network.device)
            missing = rows.missing.clone()
            missing[::2, network.num_features :] = (
                True  # New rows may lack them.
            )
            with torch.no_grad():
                searches.append(
                    network.search(rows.hide(missing), nodes.to(network.device))
                )
        for name, ranker in network.rankers.items():
            parts = [
                network.shortlist(
                    name, *search, selves=nodes.to(network.device)
                )
                for search, nodes in zip(searches, batches, strict=True)
            ]
            objective = RankerObjective(ranker, Shortlist.join(parts))
            if len(objective.nodes) > 0:
                train(
                    objective,
                    recipe,
                    recipe.schedule(len(objective.nodes)),
                    job.runtime,
                )
                ranker.shrink(int(objective.shortlist.linked.sum()))
                _fit_keys(
                    ranker,
                    network.embeddings,
                    held.to(network.device),
                    generator,
                )


def _likeness(shortlist: Shortlist, spaces: list[LookAlikes]) -> Tensor:
    """The cosines in features and in known relations. A value that all the
    look-alikes share, such as a country, counts for nothing.
    """
    features, _, relations = shortlist.signals[..., :SPACES].unbind(2)
    return features + (
        relations - spaces[-1].similarity[:, -1:].clamp(min=0)
    ).clamp(min=0)


def _batches(network: LinkNetwork, count: int, k: int = 1) -> list[slice]:
    size = SEARCH_ELEMENTS // len(network.embeddings)
    size = min(size, SEARCH_ROWS, MAX_ENTRIES // k)
    return list(blocks(count, 1, size))


def _new_ranker(
    job: Job,
    generator: Generator,
    links: Any,
    positions: Tensor,
    node_type: str | None,
) -> Ranker:
    store = job.graph.store if node_type is None else job.graph.data[node_type]
    ids = store.get('node_id')
    tensors = {
        'ptr': links.ptr,
        'col': links.col,
        'positions': positions,
        'key_weights': torch.tensor([1.0, 1.0, 0.0]),
    }
    ranker = Ranker(
        tensors,
        node_type,
        None
        if ids is None
        else [plain_scalar(ids[i]) for i in positions.tolist()],
    )
    reset_layers(ranker, generator)
    torch.nn.init.zeros_(ranker.mlp[-1].weight)  # type: ignore[arg-type]
    return ranker


def _fit_keys(
    ranker: Ranker, embeddings: Tensor, held: Tensor, generator: Generator
) -> None:
    """Weighs the keys' terms to tell true links from random candidates."""
    true = ranker.links[held]
    step = len(true.col) // 5000 + 1
    queries, targets = held[true.row[::step]], true.col[::step]
    others = torch.randint(len(ranker), (len(queries), 30), generator=generator)
    candidates = torch.cat([targets[:, None], others.to(held.device)], dim=1)
    pairs = held[true.row] * len(ranker) + true.col
    linked = torch.isin(queries[:, None] * len(ranker) + candidates, pairs)
    signals = ranker.key_signals(
        embeddings[queries], embeddings, candidates, linked
    )
    if not bool(linked.all()):
        model = LogisticRegression(alpha=0.1).fit(
            signals.flatten(0, 1).cpu().numpy(), linked.flatten().cpu().numpy()
        )
        ranker.data.key_weights.copy_(torch.from_numpy(model.coef_[0]))
