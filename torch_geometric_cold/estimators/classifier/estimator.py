from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import ColdStartEstimator
from torch_geometric_cold.estimators.inference import stream
from torch_geometric_cold.estimators.inputs import read_index, read_nodes
from torch_geometric_cold.estimators.storage import to_json
from torch_geometric_cold.features.hop_tokens import (
    HopTokens,
    fit_scaler,
    hop_tokens_at,
)
from torch_geometric_cold.features.rows import read_batch, sparsify
from torch_geometric_cold.ops import View
from torch_geometric_cold.targets.soft_labels import soft_labels
from torch_geometric_cold.targets.supervision import read_supervision
from torch_geometric_cold.training.checkpoint import Checkpoint
from torch_geometric_cold.training.loop import INITIALIZE, PREPARE
from torch_geometric_cold.training.runtime import Runtime
from torch_geometric_cold.utils import sample_rows

from .calibration import fit_temperature, validation_scores
from .network import ClassifierNetwork
from .objective import ClassifierObjective

if TYPE_CHECKING:
    import pandas as pd


class ColdStartClassifier(ColdStartEstimator):
    r"""Learns to classify a node from its features alone, whichever of them
    it has, with :class:`~torch_geometric_cold.nn.NTSFormer`.

    It learns from the labels under :obj:`train_mask`, and stops early and
    calibrates its probabilities on :obj:`val_mask`. Without that mask it
    holds out cold validation nodes of its own. A setting left at :obj:`None`
    follows the recipe.

    Args:
        seed: Fixes the fit. Without it, :func:`torch.manual_seed` does.
        device: By default CUDA if there is one.
        verbose: Whether to show a progress bar.
        recipe: ``'default'`` trains on soft labels for all warm nodes, and
            ``'paper'`` on the labels alone, with the paper's settings.
        hidden_channels: The width of the Transformer.
        num_hops: The number of neighbour tokens for each modality. By default
            two, or as many as the graph already has.
        num_layers: The number of Transformer layers.
        num_experts: The number of routed experts.
        epochs: The most passes over the nodes. By default it follows the size
            of the graph.
        patience: Stops after this many epochs without a better validation
            score. By default a third of them, and at least ten.
        batch_size: The nodes in a step, over all processes.
        lr: The learning rate.
        teaching: The weight of the self-teaching loss.
        precision: ``'auto'`` trains in bfloat16 where the hardware has it,
            and ``'float32'`` never does.
        warm_start: Whether :meth:`fit` continues, briefly, from the fitted
            model.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    _network_class = ClassifierNetwork
    _loss_weights = ('teaching',)
    _recipes = {
        'default': dict(
            hidden_channels=128,
            num_hops=None,
            num_layers=2,
            num_experts=6,
            epochs=None,
            patience=None,
            batch_size=None,
            lr=3e-3,
            weight_decay=0.2,
            dropout=0.1,
            input_dropout=0.0,
            noise=1.0,
            modality_dropout=0.3,
            teaching=0.5,
            teacher_share=0.25,
            average=0.98,
            soft_labels=True,
            project=True,
            brier=True,
            steps=450,
            least_epochs=8,
            anneal=True,
        ),
        'paper': dict(
            hidden_channels=512,
            num_hops=None,
            num_layers=2,
            num_experts=6,
            epochs=300,
            patience=20,
            batch_size=512,
            lr=2e-3,
            weight_decay=0.01,
            dropout=0.5,
            input_dropout=0.2,
            noise=0.0,
            modality_dropout=0.25,
            teaching=1.0,
            teacher_share=1.0,
            average=0.0,
            soft_labels=False,
            project=False,
            brier=False,
            anneal=False,
        ),
    }

    #: The class ids that training saw, in the order of the probabilities.
    classes_: np.ndarray
    #: The name of each of those, if the graph has names.
    class_names_: list[str] | None

    def __init__(
        self,
        seed: int | None = None,
        device: str | torch.device | None = None,
        verbose: bool = True,
        *,
        recipe: str = 'default',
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

    def predict_proba(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> Tensor:
        """Returns each node's probability of each class in :obj:`classes_`.

        Args:
            nodes: A matrix, a dict of modalities, or a graph.
            use_edges: Whether a node that has edges gets the teacher's
                prediction instead, which uses its neighbours.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        return self._infer(nodes, use_edges, index)

    def predict(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> Tensor:
        """Returns each node's likeliest class, as an id of :obj:`y`."""
        best = self._infer(nodes, use_edges, index).argmax(1)
        return torch.tensor(self.classes_, device=best.device)[best]

    def predict_frame(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> 'pd.DataFrame':
        """Returns a table indexed by :obj:`node_id`, with each node's
        ``prediction`` and a column ``p(<class>)`` for each class.
        """
        import pandas as pd

        nodes = self._as_graph(nodes)
        proba = self._infer(nodes, use_edges, index).cpu().numpy()
        ids = range(len(read_nodes(nodes, self.network_.widths)[0]))
        if isinstance(nodes, Graph):
            ids = nodes.store.get('node_id', ids)
        ids = ids.tolist() if isinstance(ids, Tensor) else ids
        rows = [ids[i] for i in read_index(index, len(ids)).tolist()]
        frame = pd.DataFrame(
            proba,
            pd.Index(rows, name='id'),
            [f'p({name})' for name in self._names],
        )
        frame.insert(0, 'prediction', [self._names[i] for i in proba.argmax(1)])
        return frame

    @property
    def _names(self) -> list[Any]:
        """Names tell classes apart, since a new table may number them anew."""
        return self.class_names_ or self.classes_.tolist()

    def _metadata(self) -> dict[str, str]:
        return {
            'classes': to_json(self.classes_),
            'class_names': to_json(self.class_names_),
        }

    def _fit(
        self,
        graph: Graph,
        cold: Tensor,
        settings: dict[str, Any],
        runtime: Runtime,
        checkpoint: Checkpoint | None,
    ) -> None:
        generator, continues = runtime.generator(PREPARE), self._continues
        labels = read_supervision(graph, cold, generator)
        names = graph.class_names
        names = names and [names[i] for i in labels.classes.tolist()]
        warm = graph.subgraph(~labels.cold)
        views = list(warm.views.values())
        network = (
            self.network_.for_classes(
                self._names,
                names or labels.classes.tolist(),
                runtime.generator(INITIALIZE),
            )
            if continues
            else self._start(warm, len(labels.classes), settings, runtime)
        )
        self.network_ = network.to(runtime.device)
        self.views_ = list(warm.views)
        self.classes_, self.class_names_ = labels.classes.numpy(), names

        modalities = list(
            map(sparsify, warm.modalities.values(), network.scalers)
        )
        hops = [
            HopTokens(modality, scaler, views, network.model.num_hops)
            for modality, scaler in zip(
                warm.modalities.values(), network.scalers, strict=True
            )
        ]
        home = modalities[0].source.device
        target = labels.train[~labels.cold].to(home)
        if settings['soft_labels']:
            target = soft_labels(
                partial(self._own, modalities),
                partial(self._near, hops),
                views,
                target,
                len(self.classes_),
                generator,
            )
        # A validation node that the student has met no longer looks cold.
        nodes = (labels.val[~labels.cold] < 0).nonzero()[:, 0].to(home)
        objective = ClassifierObjective(
            network, modalities, hops, target, nodes, settings
        )

        # Larger graphs take larger batches, to keep an epoch near 256 steps.
        size = settings['batch_size'] or min(max(len(nodes) // 256, 256), 2048)
        schedule = self._schedule(settings, len(nodes), size, continues)

        val = sample_rows((labels.val >= 0).nonzero()[:, 0], generator)
        y = labels.val[val]

        def student(model: Module) -> Tensor:
            def predict(part: slice) -> Tensor:
                xs, missing = read_batch(
                    list(graph.modalities.values()), val[part], network.device
                )
                return model(
                    network.own_tokens(xs, missing), None, missing
                ).student

            return stream(network, predict, len(val), y.device)

        def validate(model: Module) -> dict[str, float]:
            return validation_scores(student(model), y, settings['brier'])

        self._train(
            objective,
            schedule,
            runtime,
            checkpoint,
            warm,
            validate if len(val) else None,
            [labels.train],
        )
        if len(val) > 0:
            with torch.no_grad():
                network.temperature.fill_(
                    fit_temperature(student(network.model), y)
                )

    def _start(
        self,
        graph: Graph,
        num_classes: int,
        settings: dict[str, Any],
        runtime: Runtime,
    ) -> ClassifierNetwork:
        generator = runtime.generator(INITIALIZE)
        scalers = {
            name: fit_scaler(
                modality,
                list(graph.views.values()),
                settings['project'],
                generator,
            )
            for name, modality in graph.modalities.items()
        }
        given = [
            m.source_hops.size(1)
            for m in graph.modalities.values()
            if m.source_hops is not None
        ]
        num_hops = settings['num_hops']
        return ClassifierNetwork(
            scalers,
            {
                'in_channels': [
                    scaler.out_width for scaler in scalers.values()
                ],
                'out_channels': num_classes,
                'num_hops': min(given, default=2)
                if num_hops is None
                else num_hops,
                **{
                    key: settings[key]
                    for key in (
                        'hidden_channels',
                        'num_layers',
                        'num_experts',
                        'dropout',
                        'input_dropout',
                        'modality_dropout',
                    )
                },
            },
            generator,
        )

    def _own(self, modalities: list[Modality], nodes: Tensor) -> list[Tensor]:
        batch = read_batch(modalities, nodes, self.network_.device)
        return [x.to(nodes.device) for x in self.network_.own_tokens(*batch)]

    def _near(self, hops: list[HopTokens], nodes: Tensor) -> list[Tensor]:
        tokens = self.network_.hop_tokens([table[nodes] for table in hops])
        return [x for h in tokens for x in h.to(nodes.device).unbind(1)]

    def _with_edges(
        self, modalities: list[Modality], views: dict[str, View], nodes: Tensor
    ) -> Tensor:
        network = self.network_
        hops = [
            hop_tokens_at(
                modality,
                scaler,
                list(views.values()),
                network.model.num_hops,
                nodes,
            )
            for modality, scaler in zip(
                modalities, network.scalers, strict=True
            )
        ]

        def predict(part: slice) -> Tensor:
            xs, missing = read_batch(modalities, nodes[part], network.device)
            out = network.model(
                network.own_tokens(xs, missing),
                network.hop_tokens([h[part].to(network.device) for h in hops]),
                missing,
            )
            return network.calibrate(out.teacher)

        return stream(network, predict, len(nodes), nodes.device)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self.classes_ = np.array(self.classes_)
