import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Generator, Tensor
from torch_geometric.data import Data, HeteroData

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import modality_names
from torch_geometric_cold.data.graph import as_graph
from torch_geometric_cold.data.leaks import checked_cold_mask
from torch_geometric_cold.data.nodes import AnyData, naming
from torch_geometric_cold.data.paths import Path
from torch_geometric_cold.data.reach import Reach
from torch_geometric_cold.data.reach_graph import ReachGraph
from torch_geometric_cold.data.tables.schema import ColumnKinds, TableSchema
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.ops import View
from torch_geometric_cold.training.checkpoint import Checkpoint, fingerprint
from torch_geometric_cold.training.loop import (
    CHOOSE,
    Callback,
    Objective,
    Record,
    train,
)
from torch_geometric_cold.training.recipe import SMALL_BATCH, Recipe
from torch_geometric_cold.training.runtime import (
    Runtime,
    is_writer,
    own_modes,
    pick_device,
)
from torch_geometric_cold.utils import cpu_by_default, move_all, require_choice
from torch_geometric_cold.utils.files import PathLike

from .export import export_onnx, onnx_inputs
from .inference import fitted_views, from_features
from .inputs import Nodes, is_x_dict, read_nodes
from .job import Job, Prepared
from .module import ColdStartModule
from .network import Network
from .record import SeenRows, hash_modality, hash_rows
from .storage import read_model_file, reporting_damage, save_model, to_json
from .warm_start import Rehearsal


class ColdStartEstimator(BaseEstimator, ABC):
    """What every estimator shares: fitting, saving, and reading new nodes."""

    _kind: ClassVar[str]
    _network_class: ClassVar[type[Network]]
    _recipes: ClassVar[Mapping[str, Recipe]]
    #: The settings that fitted weights fix.
    _shape: ClassVar[tuple[str, ...]] = ()

    seed: int | None
    device: str | torch.device | None
    verbose: bool
    recipe: Any
    precision: str
    warm_start: bool = False
    node_type: str | None
    metapaths: Sequence[Metapath] | None

    network_: Any
    #: For each epoch, a dict of its ``epoch``, ``loss``, the terms of that
    #: loss, and any validation scores.
    history_: list[Record]
    #: The node type that was fitted, or :obj:`None` for a flat graph.
    node_type_: str | None
    #: The names of the views that were fitted.
    views_: list[str]
    metapaths_: Sequence[Metapath] | None
    normalize_edges_: bool
    #: The columns of each modality that came as a numeric table.
    feature_names_: dict[str, list[str] | None]
    schema_: TableSchema | None
    #: The paths to other nodes that the model reads.
    reach_: Reach
    #: The rows that this fit and those that it continues have learned from.
    seen_: SeenRows | None

    def fit(
        self,
        data: AnyData | Graph,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Learns from the nodes outside :obj:`cold_mask`, and leaves
        :obj:`data` untouched. Under :obj:`torchrun`, every process must make
        this call with the same graph.

        Args:
            data: The graph.
            y: Labels for every node, in place of the graph's own.
            checkpoint: A file that is written after each epoch and removed at
                the end. If it is there, the fit resumes from it. A second fit
                on every row has its own, with ``.all`` added to the name.
            callback: Gets each epoch's record as in :obj:`history_`, and stops
                the fit by returning true. An exception in it passes through
                and leaves the checkpoint.
        """
        recipe = self._resolve_recipe()
        saved = None if checkpoint is None else Checkpoint(checkpoint)
        seed = saved.seed if saved and self.seed is None else self.seed
        runtime = Runtime.start(seed, self.device, self.precision, self.verbose)
        earlier = getattr(self, 'network_', None) if self.warm_start else None
        with own_modes(runtime.device):
            graph = as_graph(data, self.node_type, self.metapaths)
            graph = self._with_labels(graph, y)
            if (schema := graph.schema) is not None:
                schema.refuse_hidden_values()
            job = Job(graph, checked_cold_mask(graph), recipe, runtime, earlier)
            if earlier is not None:
                self._check_warm_start(job)
            job.graph = graph = self._reach(job, saved)
            prepared, history, epochs = self._train(job, saved, callback)
            try:
                if earlier is not None:
                    self._accept_warm_start(job, prepared, history)
            except ValueError:
                _remove(runtime, saved)
                raise
            if prepared.is_repeated and epochs is not None:
                prepared = self._repeat(job, prepared, epochs, saved)
            if graph.takes_raw_rows:
                graph.reach.keep_far_nodes(graph.data)
            seen = SeenRows.of(hash_rows(graph, prepared.read.nonzero()[:, 0]))
        _remove(runtime, saved)

        if earlier and self.schema_ and schema:
            schema = self.schema_.continued_by(schema)
        # Only now, since a fit that fails must leave the last model in place.
        self._set_fitted(
            **prepared.fitted,
            network_=prepared.network,
            history_=history,
            views_=list(prepared.warm.views),
            seen_=self.seen_ and self.seen_.merged(seen) if earlier else seen,
            node_type_=graph.node_type,
            metapaths_=graph.metapaths,
            normalize_edges_=recipe.normalize_edges,
            schema_=schema,
            reach_=graph.reach,
            feature_names_={
                name: modality.feature_names
                for name, modality in graph.inputs.items()
                if name in graph.modalities or modality.level
            },
        )
        return self

    @property
    def column_kinds_(self) -> dict[str, str]:
        """The kind of each raw feature column. Pass it to :func:`from_table` as
        :obj:`kinds`, and a new table is read in the saved formats too.
        """
        if self.schema_ is None:
            return {}
        return ColumnKinds(self.schema_, self.reach_.far_schemas)

    def save(self, path: PathLike) -> None:
        """Writes the model atomically. Under :obj:`torchrun`, only the first
        process does.
        """
        check_is_fitted(self)
        if is_writer():
            save_model(
                path,
                estimator=type(self).__name__,
                kind=self._kind,
                params=self.get_params(),
                fitted={
                    key: value
                    for key, value in vars(self).items()
                    if key.endswith('_') and key != 'network_'
                }
                | {
                    'schema_': self.schema_ and self.schema_.config(),
                    'reach_': self.reach_.config(),
                },
                network=self.network_.config(),
            )

    @classmethod
    def load(
        cls,
        path: PathLike,
        device: str | torch.device | None = None,
        *,
        encoders: Mapping[str, PathLike] | None = None,
    ) -> Self:
        """Reads a saved model. A file cannot run code.

        Args:
            path: The file.
            device: By default CUDA if there is one.
            encoders: For some columns, where their encoder is now, such as a
                folder on a machine without a network. Other weights than the
                fitted ones are refused.
        """
        self = cls._from_header(read_model_file(path), path, device)
        (self.schema_ or TableSchema()).move_encoders(encoders or {})
        return self

    def to_module(self) -> ColdStartModule:
        """Returns a copy of the fitted model as a differentiable
        :class:`torch.nn.Module`, feature encoder included, which is called with
        :obj:`(x, edge_index)` or :obj:`(x_dict, edge_index_dict)`.
        """
        check_is_fitted(self)
        return ColdStartModule(self)

    def export_onnx(self, path: PathLike) -> None:
        """Writes the cold-node model, feature encoder included, as one ONNX
        file. Its inputs are each modality, float32 ``[nodes, d]``, and its
        ``<modality>_missing`` mask, bool ``[nodes]``. A modality whose training
        values float32 could not tell apart is float64. Needs the ``onnx``
        extra.
        """
        check_is_fitted(self)
        if is_writer():
            export_onnx(self.network_, self._exported(), path, self._metadata())

    def onnx_inputs(self, nodes: Any) -> dict[str, np.ndarray]:
        """Turns raw rows, or anything else that the model takes, into the
        inputs of its ONNX file.
        """
        return onnx_inputs(
            self.network_, self._exported(), self._read(nodes).modalities
        )

    def _exported(self) -> list[str]:
        """The inputs that a node can have without a graph."""
        network, schema = self.network_, self.schema_
        pairs = zip(network.encoders, network.levels, strict=True)
        has_links = bool(schema and schema.modalities)
        return [name for name, level in pairs if has_links or not level]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # `fit` takes a graph.
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seed is None
        return tags

    @abstractmethod
    def _prepare(self, job: Job) -> Prepared:
        """Fits the encoders, and makes the targets and an untrained network."""

    @abstractmethod
    def _objective(self, job: Job, prepared: Prepared) -> Objective:
        """Moves the network to its device, and returns what is minimised."""

    @abstractmethod
    def _finish(self, job: Job, prepared: Prepared, objective: Any) -> None:
        """Completes the trained network in place."""

    def _choose_paths(
        self, graph: ReachGraph, cold: Tensor, generator: Generator
    ) -> list[Path]:
        return []

    def _choose_ngrams(
        self, graph: ReachGraph, cold: Tensor, generator: Generator
    ) -> dict[str, list[str]]:
        return {}

    def _reach(self, job: Job, checkpoint: Checkpoint | None) -> ReachGraph:
        """Chooses paths and n-grams once, for all processes and later fits."""
        graph, runtime = job.graph, job.runtime
        steps = (step for path in graph.paths.values() for step in path)
        if not modality_names(graph.store) and all(
            s.enters_target for s in steps
        ):
            raise ValueError(
                "The target nodes have no features, nor links to other node "
                "types: expected 'x' or 'x_<name>'"
            )

        def choose() -> Any:
            if job.earlier is not None:
                return self.reach_.paths, self.reach_.ngrams
            if checkpoint is not None and checkpoint.saved:
                saved = checkpoint.saved['identity']
                return saved.get('paths', []), saved.get('ngrams', {})
            trial = ReachGraph(graph, Reach(), job.cold)
            return (
                self._choose_paths(trial, job.cold, runtime.generator(CHOOSE)),
                self._choose_ngrams(trial, job.cold, runtime.generator(CHOOSE)),
            )

        chosen: Any = runtime.broadcast(runtime.on_first(choose))
        exact = self.reach_.exact if job.earlier else {}
        reach = Reach.of(graph, Reach(chosen[0]).paths, job.cold, exact)
        reach.ngrams = chosen[1]
        return ReachGraph(graph, reach, job.cold)

    def _train(
        self,
        job: Job,
        checkpoint: Checkpoint | None = None,
        callback: Callback | None = None,
    ) -> tuple[Prepared, list[Record], int | None]:
        """Returns the finished fit, and the results of :func:`train`."""
        recipe, prepared = job.recipe, self._prepare_once(job, checkpoint)
        objective = trained = self._objective(job, prepared)
        if job.earlier is not None:
            # Too few rows for a batch would undo what many have taught.
            share = min(int((~job.cold).sum()) / SMALL_BATCH, 1)
            recipe = replace(recipe, lr=share * recipe.lr)
            trained = Rehearsal(objective)
        history, epochs = train(
            trained,
            recipe,
            prepared.schedule,
            job.runtime,
            checkpoint,
            callback,
        )
        prepared.network = self._finish_once(job, prepared, objective)
        return prepared, history, epochs

    def _repeat(
        self, job: Job, first: Prepared, epochs: int, saved: Checkpoint | None
    ) -> Prepared:
        """Fits again with the rows that validated, and keeps their choices."""
        recipe = replace(job.recipe, epochs=epochs, patience=None)
        first.inputs = None  # The largest part, and no longer read.
        second = saved and Checkpoint(f'{saved.path}.all')
        if saved and second and not saved.saved:  # Another fit has left it.
            second.saved = {}
        job = replace(job, recipe=recipe, validated=first)
        prepared = self._train(job, second)[0]
        _remove(job.runtime, second)
        return prepared

    def _prepare_once(
        self, job: Job, checkpoint: Checkpoint | None
    ) -> Prepared:
        """Takes it from the checkpoint, or else from the first process."""
        runtime, made = job.runtime, None
        state = checkpoint and checkpoint.saved.get('prepared')
        self._check_processes(job, resumes=bool(state))
        if checkpoint is not None:
            checkpoint.claim(
                seed=runtime.seed,
                paths=json.loads(to_json(job.graph.reach.paths)),
                ngrams=job.graph.reach.ngrams,
                data=fingerprint(self._data_tensors(job)),
                settings=to_json([type(self).__name__, job.recipe]),
            )
        if not state:
            made = runtime.on_first(lambda: self._prepare(job))
            if made and checkpoint is None and runtime.world_size == 1:
                return made
            state = runtime.broadcast(made and made.state())
        assert state
        if checkpoint is not None:
            checkpoint.prepared = state
        return made or Prepared.from_state(state, job, self._network_class)

    def _finish_once(self, job: Job, prepared: Prepared, objective: Any) -> Any:
        """Returns the first process's finished network on every process."""
        runtime, network = job.runtime, prepared.network
        alone = replace(job, runtime=replace(runtime, world_size=1))
        runtime.on_first(lambda: self._finish(alone, prepared, objective))
        if runtime.world_size == 1:
            return network
        config = runtime.broadcast(move_all(network.config(), 'cpu'))
        return network.from_config(config).to(runtime.device)

    @staticmethod
    def _check_processes(job: Job, resumes: bool) -> None:
        if job.runtime.world_size == 1:
            return
        if len(set(job.runtime.gather(resumes))) > 1:
            raise ValueError("Every process must see the same checkpoint")
        if len(set(job.runtime.gather(fingerprint([job.cold])))) > 1:
            raise ValueError(
                "Every process must hold the same nodes and 'cold_mask'. Give "
                "'ColdStartSplit' a seed"
            )

    def _data_tensors(self, job: Job) -> list[Tensor]:
        """What a checkpoint knows its data by. None of it is computed in
        floating point, where devices round differently.
        """
        graph = job.graph
        nodes = torch.arange(graph.num_nodes)
        rows = [*hash_rows(graph, nodes).values()]
        rows += [
            hash_modality(graph.own_inputs[m], nodes)
            for m in graph.reach.ngrams
        ]
        edges = [
            part
            for path in graph.paths.values()
            for step in path
            for part in step.edges[:3]
            if part is not None
        ]
        start = job.earlier.model.parameters() if job.earlier else []
        return [job.cold, *map(torch.from_numpy, rows), *edges, *start]

    def _with_edges(
        self, nodes: Nodes, views: dict[str, View], index: Tensor
    ) -> Tensor:
        """Returns the result for nodes that have neighbours."""
        raise NotImplementedError

    def _with_labels(self, graph: Graph, y: Any) -> Graph:
        return graph

    def _metadata(self) -> dict[str, str]:
        return {}

    @classmethod
    def _from_header(
        cls, header: dict[str, Any], path: PathLike, device: Any
    ) -> Self:
        with reporting_damage(path), cpu_by_default():
            if header['kind'] != cls._kind:
                raise ValueError(
                    f"'{path}' holds a '{header['estimator']}'. Load it with "
                    f"that class"
                )
            self = cls(**{**header['params'], 'device': device})
            if isinstance(self.recipe, dict):
                self.recipe = type(cls._recipes['default'])(**self.recipe)
            fitted = header['fitted']
            schema, seen = fitted['schema_'], fitted['seen_']
            network = cls._network_class.from_config(header['network'])
            self._set_fitted(
                **fitted
                | {
                    'schema_': schema and TableSchema.from_config(schema),
                    'seen_': seen and SeenRows(**seen),
                    'reach_': Reach(**fitted.get('reach_', {})),
                }
            )
        self.network_ = network.to(pick_device(device))
        return self

    def _set_fitted(self, **fitted: Any) -> None:
        """Replaces all fitted attributes. A file can set no others."""

        def is_fitted(name: str) -> bool:
            return name.endswith('_') and not name.startswith('_')

        self.__dict__ = {
            **{k: v for k, v in vars(self).items() if not is_fitted(k)},
            **{k: v for k, v in fitted.items() if is_fitted(k)},
        }

    def _resolve_recipe(self) -> Any:
        """The recipe, under any keyword arguments that are not :obj:`None`."""
        recipe = self.recipe
        if not isinstance(recipe, type(self._recipes['default'])):
            require_choice(list(self._recipes), recipe=recipe)
            recipe = self._recipes[recipe]
        given = {f.name: getattr(self, f.name, None) for f in fields(recipe)}
        return replace(
            recipe, **{k: v for k, v in given.items() if v is not None}
        )

    def _check_warm_start(self, job: Job) -> None:
        """Compares names, widths and settings, and guesses nothing."""
        self._read(job.graph)
        for name, store in getattr(job.graph.data, 'node_items', list)():
            far = self.reach_.far_schemas.get(name)
            if far and (schema := TableSchema.of(store)):
                with naming(name):
                    far.require_agreement(schema)
        # The fitted weights fix the shape, whatever the defaults are today.
        given = self if self.recipe == 'default' else job.recipe
        for name in self._shape:
            value = getattr(given, name, None)
            fitted = job.earlier.arguments.get(name, value)
            if (
                value is not None
                and np.ravel(value).tolist() != np.ravel(fitted).tolist()
            ):
                raise ValueError(
                    f"'warm_start' cannot change '{name}' from {fitted} to "
                    f"{value}. Fit with 'warm_start=False'"
                )

    def _accept_warm_start(
        self, job: Job, prepared: Prepared, history: list[Record]
    ) -> None:
        """May refuse the result."""

    def _read(self, nodes: Any) -> Nodes:
        check_is_fitted(self, 'network_')
        if isinstance(nodes, Nodes):
            return nodes
        with cpu_by_default():
            if isinstance(nodes, Data | HeteroData | Graph):
                nodes = self._as_fitted(nodes)
            elif is_x_dict(nodes, self.node_type_, self.network_.widths):
                nodes = nodes[self.node_type_]
            nodes = read_nodes(
                nodes, self.network_.widths, self.schema_, self.reach_
            )
            if not self.reach_.has_features:  # Links are all that a node has.
                nodes = nodes.with_paths()
        return nodes.require_columns(self.feature_names_)

    def _as_fitted(self, data: AnyData | Graph) -> Graph:
        """Reads a graph by the model's node type, metapaths and paths."""
        if not isinstance(data, Graph):
            is_flat = isinstance(data, Data)
            if not is_flat and any('n_id' in s for s in data.node_stores):
                data = self.reach_.with_mirrors(data)
            data = Graph(data, None if is_flat else self.node_type_)
        reach, is_flat = self.reach_, data.node_type is None
        if isinstance(data, ReachGraph) or is_flat and not reach.ngrams:
            return data
        graph = data if is_flat else as_graph(data, metapaths=self.metapaths_)
        if not (reach.paths or reach.ngrams) and reach.has_features:
            return graph
        if self.reach_ not in graph.variants:
            graph.variants[self.reach_] = ReachGraph(graph, self.reach_)
        return graph.variants[self.reach_]

    @torch.no_grad()
    def _infer(self, nodes: Nodes, use_edges: bool, index: Any) -> Tensor:
        return self._compute(nodes, use_edges, index)

    def _compute(self, nodes: Nodes, use_edges: bool, index: Any) -> Tensor:
        with cpu_by_default():
            if use_edges:
                nodes = nodes.with_paths().require_columns(self.feature_names_)
            index = nodes.positions(index)
            out = from_features(self.network_, nodes.modalities, index)
            if index is None:
                index = torch.arange(len(nodes))
            if use_edges:
                views = fitted_views(
                    nodes.graph, self.views_, self.normalize_edges_
                )
                linked = [view.has_neighbors for view in views.values()]
                index = index.to(linked[0].device)
                where = (
                    torch.stack([mask[index] for mask in linked])
                    .any(0)
                    .nonzero()[:, 0]
                )
                if len(where) > 0:
                    warm = self._with_edges(nodes, views, index[where])
                    out = out.index_put(
                        (where.to(out.device),), warm.to(out.device)
                    )
        if not bool(out.sum().isfinite()):
            row = index[(~out.isfinite().all(1)).to(index.device)][0]
            raise ValueError(
                f"The features of row {int(row)}, or of its neighbours, are "
                "too large for float32"
            )
        return out


def _remove(runtime: Runtime, checkpoint: Checkpoint | None) -> None:
    """The other processes wait, or their next fit may find the file."""
    if checkpoint is not None:
        runtime.on_first(checkpoint.remove)
