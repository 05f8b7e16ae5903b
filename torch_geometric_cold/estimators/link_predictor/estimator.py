from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.data.features import RELATION
from torch_geometric_cold.data.reach_graph import ReachGraph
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
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.training.checkpoint import Checkpoint
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE
from torch_geometric_cold.utils import cpu_by_default, require_at_least

from .candidates import Candidates
from .fitting import ViewFitter
from .known import from_graph, from_rows, joined
from .log import RELATED, read_logs, related_log, without_weights
from .network import LinkNetwork
from .objective import QueryObjective
from .recipe import RECIPES, LinkRecipe
from .replay import hold_out
from .search import FeatureIndex
from .signals import Shortlist
from .vectors import keys

if TYPE_CHECKING:
    import pandas as pd

#: Links alone cannot teach that a row with the same title or a rare shared
#: value is related, so those cosines count this much on top.
RELATED_BONUS = {'features: similarity': 15.0, 'relations: lead': 15.0}


class ColdStartLinkPredictor(ColdStartEstimator):
    """Learns, without labels, whom a node will link to, from its features.

    A node's look-alikes, by its features and its known links in a view, vote
    for their own neighbours. A small model, trained on held-out nodes, ranks
    the candidates. Edges' times count and their weights do not. The fitted
    model holds the warm nodes' encoded features and links, so it needs no
    graph.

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
        candidates: Any = None,
        use_edges: bool = False,
        index: Any = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns each node's likeliest links, best first, as positions in the
        fitted graph and their scores, each ``[n, k]``. A score is the estimated
        chance of that link. Beyond the recipe's :obj:`shortlist` it is zero,
        and candidates go by their votes alone. Known links help, and are left
        out while other candidates remain.

        Args:
            nodes: Raw rows, a matrix, a dict of modalities, or a graph.
            k: How many. At most the view's number of candidates.
            view: A view's name, relation or far node type. A direct view ranks
                warm nodes, and any other the nodes at its far end.
                ``'related'`` ranks warm nodes by all views, and is the default
                where there are several.
            candidates: The only ones to rank: their ids, or a tensor of
                positions or a mask. If they are fewer than :obj:`k`, so are the
                results.
            use_edges: Whether a graph's edges count as known links, as a raw
                row's own always do.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        nodes, view = self._read(nodes), self.resolve_view(view)
        found, score = self._rank(nodes, k, view, candidates, use_edges, index)
        positions = self.network_.views[view].data.positions[found]
        home = home_device(nodes.modalities)
        return positions.to(home), score.clamp(min=0).to(home)

    def predict_frame(
        self,
        nodes: Any,
        k: int = 10,
        view: Any = None,
        *,
        candidates: Any = None,
        use_edges: bool = False,
        index: Any = None,
    ) -> 'pd.DataFrame':
        """Returns a pandas table with up to :obj:`k` lines for each node, under
        its own index: the candidate's ``id``, its ``rank`` from 1 and its
        ``score``. It never has a link that the row names, but a node's links in
        the fit are not looked up.
        """
        import pandas as pd

        nodes, name = self._read(nodes), self.resolve_view(view)
        found, score = self._rank(nodes, k, name, candidates, use_edges, index)
        view, given = self.network_.views[name], score >= 0
        row, place = given.nonzero().cpu().numpy().T
        ids = view.data.positions[found[given]].tolist()
        if view.ids is not None:
            ids = [view.ids[i] for i in found[given].tolist()]
        rows = nodes.frame_index(nodes.positions(index))
        return pd.DataFrame(
            {'id': ids, 'rank': place + 1, 'score': score[given].cpu().numpy()},
            (rows.rename('query') if rows.name == 'id' else rows)[row],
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
        name, network = self.resolve_view(view), self.network_
        data = network.views[name].data
        vectors = keys(network.history(name), data.key_weights)
        return data.positions.to('cpu', copy=True), vectors.cpu()

    def resolve_view(self, view: Any = None) -> str:
        """Returns the full name of the view that :obj:`view` stands for."""
        check_is_fitted(self, 'network_')
        names = [name for name in self.network_.views if name != RELATED]
        view = '__'.join(view) if isinstance(view, tuple) else view
        if view is None and len(names) == 1:
            return names[0]
        if view in (None, RELATED, self.node_type_):
            return RELATED if RELATED in self.network_.views else names[0]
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
        self,
        nodes: Nodes,
        k: int,
        name: str,
        candidates: Any,
        use_edges: bool,
        index: Any,
    ) -> tuple[Tensor, Tensor]:
        """Returns candidates and scores, with -1 as a known link's."""
        network, view = self.network_, self.network_.views[name]
        device, history = network.device, network.history(name)
        require_at_least(1, k=k)
        if k > len(view) and candidates is None:
            raise ValueError(
                f"'k' is {k}, but the view has {len(view)} candidates"
            )
        with cpu_by_default(), torch.autocast(device.type, enabled=False):
            allowed = None if candidates is None else view.mask(candidates)
            k = k if allowed is None else min(k, int(allowed.sum()))
            index = nodes.positions(index)
            count = len(nodes if index is None else index)
            links = self._known_links(nodes, name, use_edges)
            if index is not None:
                links = {v: x[index.to(device)] for v, x in links.items()}
            alike = (
                v for v in links if network.views[v].node_type == view.node_type
            )
            known = joined([links[v] for v in alike], count, view)

            found = torch.empty(count, k, dtype=torch.long, device=device)
            score, done = torch.empty(count, k, device=device), 0
            for part in network.batches(history, count):
                rows = network.encode(
                    nodes.modalities, part if index is None else index[part]
                )
                if name == RELATED:
                    related = {v: x[part] for v, x in links.items()}
                    queries = network.search(rows, history, related)
                    queries = queries._replace(barred=known[part])
                else:
                    queries = network.search(rows, history)
                    queries = network.with_links(queries, history, known[part])
                for listed in network.shortlists(history, queries, k, allowed):
                    span = slice(done, done := done + len(listed.valid))
                    found[span], score[span] = _best(
                        view, listed, k, name == RELATED
                    )
        return found, score

    def _known_links(
        self, nodes: Nodes, asked: str, use_edges: bool
    ) -> dict[str, SparseMatrix]:
        """Reads the links of those views that count in ranking one."""
        network = self.network_
        # Known relations have an index of their own in the related view.
        views = {
            name: view
            for name, view in network.views.items()
            if name == asked
            or asked == RELATED
            and f'{RELATION}{view.node_type}' not in network.encoders
        }
        if use_edges:
            return from_graph(nodes.graph, views)
        if nodes.table is None or self.schema_ is None:
            return {}
        links = self.schema_.read_links(nodes.table, views)
        return from_rows(links, views, len(nodes))

    def _reach(self, job: Job, checkpoint: Checkpoint | None) -> ReachGraph:
        graph = without_weights(job.graph)
        return super()._reach(replace(job, graph=graph), checkpoint)

    def _data_tensors(self, job: Job) -> list[Tensor]:
        logs = read_logs(Subgraph(job.graph, ~job.cold)).values()
        times = [log.time for log in logs if log.time is not None]
        return [*super()._data_tensors(job), *times]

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
        logs = read_logs(warm).values()
        held = hold_out(logs, warm.num_nodes, recipe.num_held_out, generator)
        return Prepared(
            network,
            warm,
            modalities,
            read=warm.keep,
            schedule=recipe.schedule(warm.num_nodes - len(held)),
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
        network, warm, targets = (
            prepared.network,
            prepared.warm,
            prepared.targets,
        )
        generator = Generator().set_state(targets['generator'].cpu())
        with torch.no_grad():
            inputs = [warm.inputs[name] for name in network.encoders]
            network.embeddings = from_features(network, inputs, None)
        modalities, count = prepared.inputs, network.num_features
        for part in (modalities[:count], modalities[count:]):
            network.indexes.append(FeatureIndex.build(part, generator))
        network.to(job.runtime.device)

        logs = read_logs(warm)
        if [log.node_type for log in logs.values()] != [None]:
            logs[RELATED] = related_log(warm, generator)
        held = targets['held'].cpu()
        fitter = ViewFitter(job, network, warm, modalities, held, generator)
        for name, log in logs.items():
            network.add_view(name, fitter.fit(name, log).to(network.device))


def _best(
    view: Candidates, shortlist: Shortlist, k: int, is_related: bool
) -> tuple[Tensor, Tensor]:
    candidates, valid, signals = shortlist
    logits = view.logits(signals)
    for name, bonus in RELATED_BONUS.items() if is_related else ():
        logits += bonus * signals.get(name, 0)
    # Further candidates keep the order of their votes, so that the first ones
    # and their scores do not depend on k.
    rest = candidates.size(1) - logits.size(1)
    logits = F.pad(logits, (0, rest), value=-1e30).where(valid, -torch.inf)
    logits, best = logits.sort(dim=1, descending=True, stable=True)
    gives_shares = view.rankers[0].gives_shares
    scores = logits.softmax(1) if gives_shares else logits.sigmoid()
    scores = scores.where(logits > -torch.inf, -1.0)
    return candidates.gather(1, best[:, :k]), scores[:, :k]
