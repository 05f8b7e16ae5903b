import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.ops import View
from torch_geometric_cold.training.checkpoint import Checkpoint, fingerprint
from torch_geometric_cold.training.loop import (
    History,
    Objective,
    Schedule,
    train,
)
from torch_geometric_cold.training.runtime import (
    Runtime,
    is_writer,
    own_modes,
    pick_device,
)
from torch_geometric_cold.utils import (
    cpu_by_default,
    require_at_least,
    require_choice,
)
from torch_geometric_cold.utils.files import PathLike

from .export import export_onnx
from .inference import fitted_views, from_features
from .inputs import read_index, read_nodes
from .network import Network
from .storage import load_model, save_model, to_json

Self = TypeVar('Self', bound='ColdStartEstimator')
MAX_EPOCHS = 300


class ColdStartEstimator(BaseEstimator, ABC):
    """What the two estimators share."""

    _network_class: ClassVar[type[Network]]
    #: For each recipe, the settings that stand in for :obj:`None`.
    _recipes: ClassVar[dict[str, dict[str, Any]]]

    _loss_weights: ClassVar[tuple[str, ...]]

    seed: int | None
    device: str | torch.device | None
    verbose: bool
    recipe: str
    epochs: int | None
    precision: str

    warm_start: bool
    node_type: str | None
    metapaths: Sequence[Metapath] | None

    network_: Any
    #: The losses and validation scores of each epoch.
    history_: History
    #: The node type that was fitted, or :obj:`None` for a flat graph.
    node_type_: str | None
    #: The names of the views that were fitted.
    views_: list[str]
    #: A hash of the :obj:`cold_mask` that was fitted.
    split_: str
    #: The columns of each modality that came as a table.
    feature_names_: dict[str, list[str] | None]

    def fit(
        self: Self, data: AnyData, *, checkpoint: PathLike | None = None
    ) -> Self:
        """Learns from the nodes outside :obj:`cold_mask`, and leaves
        :obj:`data` untouched. Under :obj:`torchrun`, every process must make
        this call with the same graph.

        Args:
            data: The graph.
            checkpoint: A file that is written after each epoch and removed at
                the end. If it is there, the fit resumes from it.
        """
        settings = self._settings()
        graph = Graph(data, self.node_type, self.metapaths)
        cold = graph.mask('cold_mask')
        if cold is None:
            cold = torch.zeros(graph.num_nodes, dtype=torch.bool, device='cpu')
        elif graph.has_mixed(cold):
            raise ValueError(
                f"Cold nodes have already leaked through "
                f"'{graph.mixed_by}'. Apply 'ColdStartSplit(from_masks=True)' "
                f"before it"
            )
        if bool(cold.all()):
            raise ValueError("The graph has no nodes outside 'cold_mask'")
        if self._continues:
            self._check_columns(read_nodes(graph, self.network_.widths))
            if list(graph.modalities) != list(self.network_.widths):
                raise ValueError(
                    f"'warm_start' needs all of the modalities "
                    f"{list(self.network_.widths)}"
                )

        saved = None if checkpoint is None else Checkpoint(checkpoint)
        seed = saved.seed if saved and self.seed is None else self.seed
        runtime = Runtime.start(seed, self.device, self.precision, self.verbose)
        # A fit that fails must leave the last one's model in place.
        fitting = copy.copy(self)
        with own_modes(runtime.device):
            fitting._fit(graph, cold.cpu(), settings, runtime, saved)
        fitting.node_type_ = graph.node_type
        fitting.split_ = graph.split_digest
        fitting.feature_names_ = {
            name: modality.feature_names
            for name, modality in graph.modalities.items()
        }
        self.__dict__.update(vars(fitting))
        if saved is not None:
            saved.remove()
            runtime.agree(None)  # Or another process's next fit may find it.
        return self

    def save(self, path: PathLike) -> None:
        """Writes the model atomically. Under :obj:`torchrun`, only the first
        process does.
        """
        check_is_fitted(self)
        if is_writer():
            fitted = {
                key: value
                for key, value in vars(self).items()
                if key.endswith('_') and key != 'network_'
            }
            save_model(
                path,
                self.network_,
                estimator=type(self).__name__,
                output=self.network_.output_name,
                params=self.get_params(),
                fitted=fitted,
            )

    @classmethod
    def load(
        cls: type[Self],
        path: PathLike,
        device: str | torch.device | None = None,
    ) -> Self:
        """Reads a saved model onto :obj:`device`, by default CUDA if there is
        one. A file cannot run code.
        """
        network, header = load_model(path, cls._network_class)
        self = cls(**{**header['params'], 'device': device})
        self._restore(header['fitted'])
        self.network_ = network.to(pick_device(device))
        return self

    def export_onnx(self, path: PathLike) -> None:
        """Writes the cold-node model, scaling included, as one ONNX file.
        Its inputs are each modality, float32 ``[nodes, d]``, and its
        ``<modality>_missing`` mask, bool ``[nodes]``. Needs the ``onnx``
        extra.
        """
        check_is_fitted(self)
        if is_writer():
            export_onnx(self.network_, path, self._metadata())

    @abstractmethod
    def _fit(
        self,
        graph: Graph,
        cold: Tensor,
        settings: dict[str, Any],
        runtime: Runtime,
        checkpoint: Checkpoint | None,
    ) -> None:
        """Sets the fitted attributes."""

    @abstractmethod
    def _with_edges(
        self, modalities: list[Modality], views: dict[str, View], nodes: Tensor
    ) -> Tensor:
        """Returns the result for nodes that have neighbours."""

    def _metadata(self) -> dict[str, str]:
        return {}

    def _restore(self, fitted: dict[str, Any]) -> None:
        self.__dict__.update(
            {
                key: value
                for key, value in fitted.items()
                if key.endswith('_') and key[0] != '_'
            }
        )

    @property
    def _continues(self) -> bool:
        return self.warm_start and hasattr(self, 'network_')

    def _settings(self) -> dict[str, Any]:
        require_choice(self._recipes, recipe=self.recipe)
        settings = dict(self._recipes[self.recipe])
        settings |= {
            key: value
            for key, value in self.get_params().items()
            if key in settings and value is not None
        }
        require_at_least(
            1,
            **{
                key: settings[key]
                for key in ('epochs', 'batch_size', 'patience')
                if settings[key] is not None
            },
        )
        for name in ('lr', *self._loss_weights):
            if not 0 <= settings[name] < math.inf:
                raise ValueError(
                    f"'{name}' must be finite and not negative "
                    f"(got {settings[name]})"
                )
        return settings

    def _schedule(
        self,
        settings: dict[str, Any],
        num_nodes: int,
        batch_size: int,
        continues: bool,
    ) -> Schedule:
        epochs = settings['epochs']
        if epochs is None:  # Graphs of all sizes need about as many steps.
            steps = math.ceil(num_nodes / batch_size)
            epochs = min(
                max(settings['steps'] // steps, settings['least_epochs']),
                MAX_EPOCHS,
            )
        if continues and self.epochs is None:
            epochs = max(epochs // 4, 1)
        return Schedule(
            epochs,
            batch_size,
            settings['lr'],
            settings.get('weight_decay', 0.0),
            settings['patience'] or max(epochs // 3, 10),
            settings['anneal'],
            settings.get('average', 0.0),
        )

    def _train(
        self,
        objective: Objective,
        schedule: Schedule,
        runtime: Runtime,
        checkpoint: Checkpoint | None,
        graph: Graph,
        validate: Any = None,
        labels: Sequence[Tensor] = (),
    ) -> None:
        if checkpoint is not None:
            checkpoint.claim(
                seed=runtime.seed,
                data=fingerprint(
                    graph,
                    [
                        *labels,
                        *(scaler.scale for scaler in self.network_.scalers),
                    ],
                ),
                settings=to_json([type(self).__name__, self._settings()]),
            )
            if runtime.agree(bool(checkpoint.saved)) != bool(checkpoint.saved):
                raise ValueError("Every process must see the same checkpoint")
        self.history_ = train(
            objective, schedule, runtime, validate, checkpoint
        )

    def _check_columns(self, modalities: list[Modality]) -> None:
        for modality in modalities:
            given, known = (
                modality.feature_names,
                self.feature_names_[modality.name],
            )
            if given and known and given != known:
                raise ValueError(
                    f"'{modality.name}' has the columns {given[:20]}, but the "
                    f"model was fitted on {known[:20]}, in that order"
                )

    def _as_graph(self, nodes: Any) -> Any:
        if not isinstance(nodes, Data | HeteroData):
            return nodes
        if isinstance(nodes, Data):
            return Graph(nodes)
        return Graph(nodes, self.node_type_, self.metapaths)

    def _infer(self, nodes: Any, use_edges: bool, index: Any) -> Tensor:
        check_is_fitted(self)
        with torch.no_grad(), cpu_by_default():
            return self._predict(nodes, use_edges, index)

    def _predict(self, nodes: Any, use_edges: bool, index: Any) -> Tensor:
        nodes = self._as_graph(nodes)
        modalities = read_nodes(nodes, self.network_.widths)
        self._check_columns(modalities)
        index = read_index(index, len(modalities[0]))
        out = from_features(self.network_, modalities, index)
        if use_edges:
            views = fitted_views(nodes, self.views_)
            linked = [view.has_neighbors for view in views.values()]
            index = index.to(linked[0].device)
            warm = torch.stack([mask[index] for mask in linked])
            where = warm.any(0).nonzero()[:, 0]
            if len(where) > 0:
                out[where.to(out.device)] = self._with_edges(
                    modalities, views, index[where]
                ).to(out.device)
        if not bool(out.sum().isfinite()):
            row = index[(~out.isfinite().all(1)).to(index.device)][0]
            raise ValueError(
                f"The features of row {int(row)}, or of its neighbours, are "
                "too large for float32"
            )
        return out
