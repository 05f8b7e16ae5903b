from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, average_precision_score
from sklearn.utils import Tags
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.tables.cells import Cells
from torch_geometric_cold.data.tables.column import Hints
from torch_geometric_cold.data.tables.labels import (
    as_ids,
    in_known_spelling,
    number_classes,
    read_tags,
)
from torch_geometric_cold.data.views import Metapath
from torch_geometric_cold.estimators.job import Job
from torch_geometric_cold.estimators.storage import to_json
from torch_geometric_cold.estimators.supervised.estimator import (
    Outputs,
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
    holds out cold validation nodes of its own, and then fits again with them. A
    :obj:`y` of shape ``[N, C]`` gives each node several tags.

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
        warm_start: Whether :meth:`fit` goes on from the fitted model. It is
            refused if a fresh fit does clearly better on the validation nodes.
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
        :obj:`test_mask`, or all of them without that mask. Otherwise :obj:`y`
        holds the label's own values, or is a tensor of class ids. A pandas
        series is matched with the rows by its index.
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

    def _label_names(self, graph: Graph) -> Sequence[Any] | None:
        """A table's whole labels from zero up stand for themselves."""
        own = _from_table(graph) and self.class_names_ is not None
        return graph.class_names or (range(2**53) if own else None)

    def _read_cells(
        self, cells: Cells, hints: Hints
    ) -> tuple[Tensor, list[Any] | None]:
        if self.multilabel_:
            return read_tags(cells, hints.separator)
        items = cells.filled
        has_numbers = any(
            isinstance(name, int | float) or name.isdigit()
            for name in self.class_names_ or []
        )
        if not has_numbers and all(type(v) is int for v in items.values):
            return as_ids(items, len(cells)), None
        return number_classes(items, len(cells))

    def _respelled(self, names: dict[int, Any]) -> dict[int, Any]:
        """A later table may spell a class in another way, unless the fit was
        told to take its labels as written.
        """
        if self.schema_ is None or self.schema_.y_hints.kind:
            return names
        found = in_known_spelling(list(names.values()), self.labels_)
        return dict(zip(names, found, strict=True))

    def _truth(self, y: np.ndarray, names: Sequence[Any] | None) -> np.ndarray:
        """Puts labels in terms of the outputs, with -1 for an unknown class.
        Names tell classes apart, since a new table may number them anew.
        """
        keys = self.classes_.tolist() if names is None else self.labels_
        output = {str(key): i for i, key in enumerate(keys)}
        ids = range(y.shape[1]) if y.ndim == 2 else y.astype(int).tolist()
        given = {i: i for i in ids}
        if names is not None:
            given = self._respelled({i: names[i] for i in given})
        found = [output.get(str(given[i]), -1) for i in ids]
        if max(found, default=0) < 0:
            raise ValueError(
                f"None of the labels, such as {list(given.values())[:5]}, is "
                f"among the model's classes {keys[:20]}"
            )
        if not self.multilabel_:
            return np.array(found, int)
        truth = np.zeros((len(y), len(output) + 1))
        if y.ndim == 2:
            truth[:, found] = y
        else:  # A table in which every row happens to have one tag.
            truth[np.arange(len(y)), found] = 1
        return truth[:, :-1]

    def _outputs(self, job: Job, labels: Supervision) -> Outputs:
        """Fitted classes keep their ids, and new ones follow them."""
        names, present = job.graph.class_names, labels.classes.tolist()
        given = dict(enumerate(names)) if names else {i: i for i in present}
        old = self.classes_.tolist() if job.earlier else []
        known = dict(zip(old, self.labels_, strict=True)) if old else {}
        was_named = bool(old) and self.class_names_ is not None
        is_named = was_named or names is not None
        by_name = (
            is_named
            if _from_table(job.graph)
            else was_named and names is not None
        )
        if old and by_name:
            given = self._respelled(given)
            ids = {str(name): i for i, name in known.items()}
            for name in given.values():
                if str(name) not in ids:
                    ids[str(name)] = new = max(known) + 1
                    known[new] = name
            present = [ids[str(given[i])] for i in present]
        else:
            known = known | given if names else given | known
        output = {i: place for place, i in enumerate(sorted(known))}
        learned = (job.earlier.offset > NEVER / 2).tolist() if old else []
        places = {i: place for place, i in enumerate(old) if learned[place]}
        source = [places.get(i, -1) for i in output]
        columns = torch.tensor([output[i] for i in present])
        trained = (torch.tensor(source) >= 0).index_fill(0, columns, True)
        names = [known[i] for i in output]
        offset = self._offsets(labels, names, columns, trained)
        fitted = {
            'classes_': list(output),
            'class_names_': names if is_named else None,
        }
        return Outputs(columns, source, torch.ones_like(offset), offset, fitted)

    def _offsets(
        self,
        labels: Supervision,
        names: list[Any],
        columns: Tensor,
        trained: Tensor,
    ) -> Tensor:
        """Weighing the classes of a calibrated model only shifts its scores."""
        offset = torch.where(trained, 0.0, NEVER)
        if self.class_weight == 'balanced':
            share = labels.targets(labels.train.nonzero()[:, 0]).mean(0)
            offset[columns] -= labels.task.scores(share, 1e-6)
        elif isinstance(self.class_weight, Mapping):
            weights = {
                str(key): value for key, value in self.class_weight.items()
            }
            found = [weights.pop(str(name), 1.0) for name in names]
            if weights or not all(0 < weight < np.inf for weight in found):
                raise ValueError(
                    f"'class_weight' must give positive weights to classes "
                    f"among {names} (got {self.class_weight})"
                )
            offset += torch.tensor(found).log()
        elif self.class_weight is not None:
            raise ValueError(
                f"'class_weight' must be 'balanced' or a dict (got "
                f"{self.class_weight!r})"
            )
        return offset

    def _metadata(self) -> dict[str, str]:
        return {
            'classes': to_json(self.classes_),
            'class_names': to_json(self.class_names_),
        }

    def _set_fitted(self, **fitted: Any) -> None:
        super()._set_fitted(**fitted)
        self.classes_ = np.array(self.classes_)


def _from_table(graph: Graph) -> bool:
    return graph.schema is not None and graph.schema.label is not None
