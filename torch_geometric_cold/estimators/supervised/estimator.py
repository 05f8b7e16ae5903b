import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import as_tensor, to_numpy
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.labels import labelled_mask, read_y
from torch_geometric_cold.data.paths import REACHED, Path
from torch_geometric_cold.data.reach_graph import ReachGraph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.tables.cells import Cells
from torch_geometric_cold.data.tables.column import Hints
from torch_geometric_cold.data.tables.schema import TableSchema
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import ColdStartEstimator
from torch_geometric_cold.estimators.inputs import Nodes
from torch_geometric_cold.estimators.job import Job, Prepared
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import Tokens, fit_encoders
from torch_geometric_cold.ops import View
from torch_geometric_cold.targets.linear_student import LinearStudent
from torch_geometric_cold.targets.path_choice import (
    NODES,
    candidates,
    choose_by_labels,
    choose_ngrams,
    ngram_candidates,
)
from torch_geometric_cold.targets.soft_labels import soft_labels
from torch_geometric_cold.targets.supervision import Supervision
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE, Record
from torch_geometric_cold.utils import move_all, sample_rows

from .neighbors import predict_with_edges
from .network import SupervisedNetwork
from .objective import SupervisedObjective
from .recipe import RECIPES, NTSFormerRecipe
from .validation import Validation

if TYPE_CHECKING:
    import pandas as pd

#: The settings of a recipe that NTSFormer takes, its shape first.
SHAPE = 'hidden_channels', 'num_hops', 'num_layers', 'heads', 'num_experts'
NOISE = 'dropout', 'input_dropout', 'modality_dropout'
#: More validation nodes would cost more than the epoch that they judge.
MAX_VALIDATION = 5000
#: A larger graph holds out too small a share to be worth a second fit. A table
#: gets one anyway, since any of its rows may be an entity's only one.
MAX_REPEATED = 100_000
#: How far a warm start's validation score may lie below a fresh fit's.
MAX_GAP = 0.02
#: On fewer nodes the variance that a score divides by is itself mostly noise.
MIN_VALIDATION = 20


class Outputs(NamedTuple):
    """How a network's outputs relate to the labels of one fit."""

    #: The output for each of the labels' columns.
    columns: Tensor
    #: For each output, the fitted model's, or -1.
    source: list[int]
    #: The network's own, before calibration.
    scale: Tensor
    offset: Tensor
    #: The estimator's attributes that name the outputs.
    fitted: dict[str, Any]


class SupervisedEstimator(ColdStartEstimator):
    """Trains NTSFormer on what the graph makes of the labels."""

    _network_class = SupervisedNetwork
    _recipes, _shape = RECIPES, SHAPE
    _numeric: bool

    def __init__(
        self,
        seed: int | None = None,
        device: str | torch.device | None = None,
        verbose: bool = True,
        *,
        recipe: str | NTSFormerRecipe = 'default',
        hidden_channels: int | None = None,
        num_hops: int | None = None,
        num_layers: int | None = None,
        num_experts: int | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        teaching: float | None = None,
        precision: str = 'auto',
        warm_start: bool = False,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        self.seed = seed
        self.device = device
        self.verbose = verbose
        self.recipe = recipe
        self.hidden_channels = hidden_channels
        self.num_hops = num_hops
        self.num_layers = num_layers
        self.num_experts = num_experts
        self.epochs = epochs
        self.patience = patience
        self.batch_size = batch_size
        self.lr = lr
        self.teaching = teaching
        self.precision = precision
        self.warm_start = warm_start
        self.node_type = node_type
        self.metapaths = metapaths

    @abstractmethod
    def _outputs(self, job: Job, labels: Supervision) -> Outputs:
        """Lays out the network's outputs."""

    @abstractmethod
    def _truth(self, y: np.ndarray, names: Sequence[Any] | None) -> np.ndarray:
        """Puts labels in the form that the scores take."""

    def _label_names(self, graph: Graph) -> Sequence[Any] | None:
        """What the values of a graph's :obj:`y` stand for."""
        return graph.class_names

    @abstractmethod
    def _read_cells(
        self, cells: Cells, hints: Hints
    ) -> tuple[Tensor, Sequence[Any] | None]:
        """Turns labels as a table holds them into a :obj:`y` and its names."""

    def _with_labels(self, graph: Graph, y: Any) -> Graph:
        if y is None:
            return graph
        graph = Graph(copy.copy(graph.data), graph.node_type, graph.metapaths)
        rows = [Modality.constant('x', graph.num_nodes)]
        nodes = Nodes(rows, graph, graph.store.get('node_id'))
        old = graph.y
        new = graph.store.y = nodes.aligned(y, as_tensor(y, 'y'), 'y')
        if old is not None and (
            old.shape != new.shape
            or bool(((new != old.to(new.device)) & (new >= 0)).any())
        ):
            graph.store.class_names = None  # They name the replaced labels.
        return graph

    def _data_tensors(self, job: Job) -> list[Tensor]:
        masks = (job.graph.mask(f'{p}_mask') for p in ('train', 'val', 'test'))
        labels = [x for x in (job.graph.y, *masks) if x is not None]
        return super()._data_tensors(job) + labels

    def _choose_paths(
        self, graph: ReachGraph, cold: Tensor, generator: Generator
    ) -> list[Path]:
        paths = candidates(graph)
        if graph.takes_raw_rows and graph.schema and graph.schema.id:
            # Raw rows may name older rows, and bring no graph to find them in.
            paths += graph.far.direct_paths(str(graph.node_type))
        if not paths:
            return []
        labels = Supervision.read(graph, cold, self._numeric)
        nodes = sample_rows(labels.train.nonzero()[:, 0], generator, NODES)
        return choose_by_labels(
            graph, paths, nodes, labels.targets(nodes), labels.task, generator
        )

    def _choose_ngrams(
        self, graph: ReachGraph, cold: Tensor, generator: Generator
    ) -> dict[str, list[str]]:
        if not (columns := ngram_candidates(graph)):
            return {}
        labels = Supervision.read(graph, cold, self._numeric)
        nodes = sample_rows(labels.train.nonzero()[:, 0], generator, NODES)
        return choose_ngrams(
            graph, columns, nodes, labels.targets(nodes), labels.task, generator
        )

    def _prepare(self, job: Job) -> Prepared:
        recipe, generator = job.recipe, job.runtime.generator(PREPARE)
        labels = Supervision.read(job.graph, job.cold, self._numeric)
        held, families = 0, job.graph.families
        if not job.validated:
            if families is not None:
                held = labels.hold_out_families(families, generator)
            held += labels.hold_out(generator)
        outputs = self._outputs(job, labels)
        warm = Subgraph(job.graph, ~labels.cold, recipe.normalize_edges)
        network, tokens = self._start(job, warm, labels, outputs.source)
        network.scale, network.offset = outputs.scale, outputs.offset
        network.non_negative = labels.is_non_negative and (
            job.earlier is None or job.earlier.non_negative
        )
        network.note_inputs(tokens.modalities, job.earlier)
        truth, known = (x.to(warm.device) for x in labels.warm_targets())
        # A validation node that the student has met no longer looks cold.
        nodes = (~labels.val[~labels.cold]).nonzero()[:, 0].to(warm.device)
        target, smooth = truth, None
        if network.linear is not None:  # From an earlier fit.
            tokens = tokens.starting_from(network.linear[:, outputs.columns])
        if recipe.soft_labels:
            target = soft_labels(
                tokens,
                list(warm.views.values()),
                truth,
                known,
                labels.task,
                generator,
            )
        if recipe.linear_share:
            taught = nodes if recipe.soft_labels else known.nonzero()[:, 0]
            for level in sorted(set(network.levels)):
                part = tokens
                if (old := network.linear_at(level)) is not None:
                    part = tokens.starting_from(old[:, outputs.columns])
                # Or it would memorise the parents that it is there to lack.
                by_parent = families is not None and level == REACHED
                linear = LinearStudent(
                    part.up_to(level),
                    target,
                    taught,
                    labels.task,
                    generator,
                    families[warm.keep] if by_parent else None,
                )
                network.add_linear(level, linear.weights(), outputs.columns)
            blend = linear.edge_blend(warm.views, known, network.model.num_hops)
            network.set_edge_blend(blend, outputs.columns)
            network.linear_share = recipe.linear_share
            if job.validated:
                network.linear_share, *_, network.linked = (
                    job.validated.calibration
                )
            smooth = linear.predictions() if recipe.smoothing else None

        val = sample_rows(labels.val.nonzero()[:, 0], generator, MAX_VALIDATION)
        targets = {
            'nodes': nodes,
            'target': target,
            'linear': smooth,
            'known': known,
            'columns': outputs.columns,
            'val_nodes': val,
            'val_target': labels.targets(val),
        }
        schedule = _sized(job, network.encoders).schedule(len(nodes))
        if job.validated:  # Which may have stopped within its warm-up.
            warmup = job.validated.schedule.warmup_steps
            schedule = replace(schedule, warmup_steps=warmup)
        is_table = job.graph.schema is not None
        return Prepared(
            network,
            warm,
            tokens,
            read=warm.keep | labels.val,
            schedule=schedule,
            targets=move_all(targets, warm.device),
            fitted=outputs.fitted,
            is_repeated=held > 0
            and (is_table or warm.num_nodes < MAX_REPEATED),
        )

    def _objective(self, job: Job, prepared: Prepared) -> SupervisedObjective:
        network = prepared.network.to(job.runtime.device)
        targets = dict(prepared.targets)
        inputs = [job.graph.inputs[name] for name in network.encoders]
        validation = Validation(
            network,
            network.encode(inputs, targets.pop('val_nodes')),
            targets.pop('val_target'),
            targets['columns'],
            job.recipe.linear_share,
        )
        return SupervisedObjective(
            network,
            prepared.inputs,
            recipe=_sized(job, network.encoders),
            validation=validation,
            **targets,
        )

    def _finish(self, job: Job, prepared: Prepared, objective: Any) -> None:
        network, columns = prepared.network, objective.columns
        prepared.calibration = (
            job.validated.calibration
            if job.validated
            else objective.validation.calibrate()
        )
        network.linear_share, factor, shift, network.linked = (
            prepared.calibration
        )
        if getattr(self, 'class_weight', None) is None:  # Which sets the prior.
            shift = network.scale[columns] * shift.to(network.device)
            network.offset[columns] += shift
        network.scale *= factor

    def _accept_warm_start(
        self, job: Job, prepared: Prepared, history: list[Record]
    ) -> None:
        """Refuses one that validates clearly worse than a fresh fit."""
        if (count := len(prepared.targets['val_nodes'])) < MIN_VALIDATION:
            return
        unweighted = dict.fromkeys({'class_weight'} & vars(self).keys())
        # Weights may name absent classes.
        fresh = clone(self).set_params(**unweighted)
        ours, theirs = (
            max(record.get('val_score', 0.0) for record in records)
            for records in (
                history,
                fresh._train(
                    replace(job, earlier=None, task=job.earlier.task.name)
                )[1],
            )
        )
        chance = 2 * (abs(1 - ours) / count) ** 0.5  # Two standard errors.
        if theirs - ours > max(MAX_GAP, chance):
            raise ValueError(
                f"'warm_start' reaches a 'val_score' of {ours:.3f}, and a "
                f"fresh fit {theirs:.3f}. Fit with 'warm_start=False'"
            )

    def _start(
        self, job: Job, warm: Subgraph, labels: Supervision, source: list[int]
    ) -> tuple[SupervisedNetwork, Tokens]:
        generator = job.runtime.generator(INITIALIZE)
        if job.earlier:
            if job.earlier.task.name == 'poisson' != labels.task.name:
                raise ValueError(
                    "'warm_start' cannot go on with negative targets, since "
                    "the model has a log link. Fit with 'warm_start=False'"
                )
            if job.earlier.task.name != labels.task.name:
                raise ValueError(
                    f"'warm_start' cannot go from a {job.earlier.task.name} "
                    f"'y' to a {labels.task.name} one. Fit with "
                    f"'warm_start=False'"
                )
            network = job.earlier.extended(warm, source, generator)
            return network, network.read_warm(warm)

        encoders = fit_encoders(warm, generator)
        recipe = _sized(job, encoders)
        tokens = Tokens.make(
            warm,
            encoders,
            recipe.token_channels,
            recipe.num_hops,
            generator,
            recipe.whole_channels,
        )
        arguments = {
            'in_channels': [tokenizer.width for tokenizer in tokens.tokenizers],
            'out_channels': len(source),
            'log_softmax': labels.task.name == 'multiclass',
            **{name: getattr(recipe, name) for name in SHAPE + NOISE},
        }
        if sum(not m.level for m in warm.inputs.values()) == 1 < len(encoders):
            # Levels hide links already, and more noise hides interactions.
            arguments['modality_dropout'] = recipe.modality_dropout / 3
        configs = [tokenizer.config() for tokenizer in tokens.tokenizers]
        network = SupervisedNetwork(
            encoders, arguments, configs, labels.task.name
        )
        return network.initialize(generator), tokens

    def _with_edges(
        self, nodes: Nodes, views: dict[str, View], index: Tensor
    ) -> Tensor:
        return predict_with_edges(self.network_, nodes.modalities, views, index)

    def _frame(
        self, nodes: Nodes, index: Any, values: Any, columns: list[str]
    ) -> 'pd.DataFrame':
        import pandas as pd

        return pd.DataFrame(
            values, nodes.frame_index(nodes.positions(index)), columns
        )

    def _scored(self, nodes: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns the outputs for the labelled nodes, and their truth."""
        nodes = self._read(nodes)
        if nodes.graph is not None:
            graph = self._with_labels(nodes.graph, y)
            y, names = graph.y, self._label_names(graph)
            mask = graph.cpu_mask('test_mask', True)
        elif y is None:
            raise ValueError("Pass 'y', or a graph that has labels")
        else:
            order = nodes.aligned(y, torch.arange(len(y)), 'y')
            names, mask = None, torch.ones(len(nodes), dtype=torch.bool)
            if not isinstance(y, Tensor) and not _is_matrix(y):
                hints = (self.schema_ or TableSchema()).y_hints
                y, names = self._read_cells(Cells('y', y), hints)
            tags = self.network_.task.name == 'multilabel'
            y = read_y(read_y(y, len(y), tags).cpu()[order], len(nodes), tags)
        if y is None or not bool(
            (mask := mask & labelled_mask(y.cpu(), self._numeric)).any()
        ):
            raise ValueError("There is no labelled node to score")
        y = to_numpy(y)[mask.numpy()]
        return to_numpy(self._infer(nodes, False, mask)), self._truth(y, names)


def _sized(job: Job, encoders: Mapping[str, FeatureEncoder]) -> NTSFormerRecipe:
    has_words = any('bag' in encoder.blocks for encoder in encoders.values())
    return job.recipe.sized(int((~job.cold).sum()), has_words)


def _is_matrix(y: Any) -> bool:
    return len(getattr(y, 'shape', ())) == 2
