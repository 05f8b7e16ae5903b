from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, average_precision_score
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import Tags
from torch import Tensor

from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.base import Job
from torch_geometric_cold.estimators.storage import to_json
from torch_geometric_cold.estimators.supervised.estimator import (
    SupervisedEstimator,
)
from torch_geometric_cold.estimators.supervised.recipe import NTSFormerRecipe
from torch_geometric_cold.targets.supervision import Supervision

if TYPE_CHECKING:
    import pandas as pd

#: The score of a class that no fit has seen, whose probability is zero.
NEVER = -1e4


class ColdStartClassifier(ClassifierMixin, SupervisedEstimator):
    """Learns a node's class, or its tags, from its features alone, whichever
    of them it has, with :class:`~torch_geometric_cold.nn.NTSFormer`.

    It learns from the labels under :obj:`train_mask`, and stops early and
    calibrates its probabilities on :obj:`val_mask`. Without that mask it
    holds out cold validation nodes of its own. A :obj:`y` of shape ``[N, C]``
    gives each node several tags.

    Args:
        seed: Fixes the fit. Without it, :func:`torch.manual_seed` does.
        device: By default CUDA if there is one.
        verbose: Whether to show a progress bar on a terminal.
        recipe: ``'default'``, ``'paper'`` or an :class:`NTSFormerRecipe`. The
            arguments from :obj:`hidden_channels` to :obj:`teaching` override
            its settings of the same names.
        class_weight: ``'balanced'`` predicts as if all classes were equally
            common, and so finds rare ones. A dict gives a weight by class.
        precision: ``'auto'`` trains wide models in bfloat16 where the hardware
            has it, and ``'float32'`` never does.
        warm_start: Whether :meth:`fit` continues, briefly, from the fitted
            model.
        node_type: The target node type, where it cannot be told.
        metapaths: Further views, each a list of edge types.
    """

    _kind, _numeric = 'classifier', False

    #: The class ids, in the order of the probabilities. Every named class is
    #: there, so that ``class_names_[id]`` is its name.
    classes_: np.ndarray
    #: The name of each of those, if the graph has names.
    class_names_: list[Any] | None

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
        class_weight: str | Mapping[Any, float] | None = None,
        precision: str = 'auto',
        warm_start: bool = False,
        node_type: str | None = None,
        metapaths: Sequence[Metapath] | None = None,
    ) -> None:
        super().__init__(
            seed=seed,
            device=device,
            verbose=verbose,
            recipe=recipe,
            hidden_channels=hidden_channels,
            num_hops=num_hops,
            num_layers=num_layers,
            num_experts=num_experts,
            epochs=epochs,
            patience=patience,
            batch_size=batch_size,
            lr=lr,
            teaching=teaching,
            precision=precision,
            warm_start=warm_start,
            node_type=node_type,
            metapaths=metapaths,
        )
        self.class_weight = class_weight

    def predict_proba(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> Tensor:
        """Returns each node's probability of each class in :obj:`classes_`.

        Args:
            nodes: Raw rows, a matrix, a dict of modalities, or a graph.
            use_edges: Whether a node that has edges also uses its neighbours.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        return self._infer(self._read(nodes), use_edges, index)

    def predict(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> Tensor:
        """Returns each node's likeliest class as an id of :obj:`y`, or its
        likely tags as a row of zeros and ones.
        """
        proba = self.predict_proba(nodes, use_edges=use_edges, index=index)
        if self.multilabel_:
            return (proba > 0.5).long()
        return torch.tensor(self.classes_, device=proba.device)[proba.argmax(1)]

    def predict_frame(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> 'pd.DataFrame':
        """Returns a pandas table under the rows' own index or ids, with the
        ``prediction`` in the label's own values and a column ``p(<class>)``
        for each class.
        """
        nodes, names = self._read(nodes), self.labels_
        proba = self._infer(nodes, use_edges, index).cpu().numpy()
        if self.multilabel_:
            guess = [
                [names[i] for i in np.flatnonzero(row > 0.5)] for row in proba
            ]
        else:
            guess = [names[i] for i in proba.argmax(1)]
        frame = self._frame(
            nodes, index, proba, [f'p({name})' for name in names]
        )
        frame.insert(0, 'prediction', guess)
        return frame

    def score(self, nodes: Any, y: Any = None) -> float:
        """Returns the accuracy, or for tags the micro-averaged average
        precision. On a graph it scores the labelled nodes under
        :obj:`test_mask`, or all of them without that mask.
        """
        proba, truth = self._scored(nodes, y)
        if self.multilabel_:
            return float(average_precision_score(truth, proba, average='micro'))
        return float(accuracy_score(truth, proba.argmax(1)))

    @property
    def multilabel_(self) -> bool:
        """Whether a node has several tags, and not one class."""
        return self.network_.task.name == 'multilabel'

    @property
    def labels_(self) -> list[Any]:
        """Each class in the label's own values: its name, or else its id."""
        return self.class_names_ or self.classes_.tolist()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _truth(self, y: Any, names: list[Any] | None) -> np.ndarray:
        """Puts labels in terms of the outputs, with -1 for an unknown class.
        Names tell classes apart, since a new table may number them anew.
        """
        output = {str(name): i for i, name in enumerate(self.labels_)}
        if self.multilabel_:
            if y.dtype == object:  # Lists of tags.
                binarizer = MultiLabelBinarizer()
                y, names = (
                    binarizer.fit_transform(y),
                    binarizer.classes_.tolist(),
                )
            truth = np.zeros((len(y), len(output) + 1))
            truth[
                :, [output.get(str(name), -1) for name in names or self.labels_]
            ] = y
            return truth[:, :-1]
        if names is None and y.dtype.kind in 'iuf':
            ids = {value: i for i, value in enumerate(self.classes_.tolist())}
            return np.array([ids.get(value, -1) for value in y.tolist()])
        values = y.tolist() if names is None else [names[int(i)] for i in y]
        return np.array([output.get(str(value), -1) for value in values])

    def _assign_outputs(
        self, job: Job, labels: Supervision
    ) -> tuple[Tensor, list[int]]:
        names, present = job.graph.class_names, labels.classes.tolist()
        ids = present if names is None else list(range(len(names)))
        keys = [str(name) for name in names or ids]
        wanted = [keys[ids.index(i)] for i in present]
        old = [str(name) for name in self.labels_] if job.continues else []
        if not set(old) <= set(keys):  # Absent classes stay, under their ids.
            old_ids = self.classes_.tolist()
            if names is None and self.class_names_ is None:
                ids = sorted({*old_ids, *ids})
            else:
                new = [name for name in names or ids if str(name) not in old]
                names = [*self.labels_, *new]
                ids = [
                    *old_ids,
                    *range(max(old_ids) + 1, max(old_ids) + 1 + len(new)),
                ]
            keys = [str(name) for name in names or ids]
        self.classes_, self.class_names_ = np.array(ids), names
        output, source = (
            {key: i for i, key in enumerate(part)} for part in (keys, old)
        )
        columns = torch.tensor([output[key] for key in wanted])
        return columns, [source.get(key, -1) for key in keys]

    def _output_terms(
        self, labels: Supervision, columns: Tensor, trained: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Weighing the classes of a calibrated model only shifts its scores."""
        offset = torch.where(trained, 0.0, NEVER)
        if self.class_weight == 'balanced':
            share = labels.targets(labels.train.nonzero()[:, 0]).mean(0)
            offset[columns] -= labels.task.scores(share, 1e-6)
        elif isinstance(self.class_weight, Mapping):
            weights = {
                str(key): value for key, value in self.class_weight.items()
            }
            found = [weights.pop(str(name), 1.0) for name in self.labels_]
            if weights or not all(0 < weight < np.inf for weight in found):
                raise ValueError(
                    f"'class_weight' must give positive weights to classes "
                    f"among {self.labels_} (got {self.class_weight})"
                )
            offset += torch.tensor(found).log()
        elif self.class_weight is not None:
            raise ValueError(
                f"'class_weight' must be 'balanced' or a dict (got "
                f"{self.class_weight!r})"
            )
        return torch.ones_like(offset), offset

    def _trained_outputs(self) -> Tensor:
        return self.network_.offset.cpu() > NEVER / 2

    def _metadata(self) -> dict[str, str]:
        return {
            'classes': to_json(self.classes_),
            'class_names': to_json(self.class_names_),
        }

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self.classes_ = np.array(self.classes_)
