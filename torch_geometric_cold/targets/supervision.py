"""Which labels a fit may learn from, and in what form."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.labels import class_ids
from torch_geometric_cold.nn.tasks import TASKS, Task
from torch_geometric_cold.utils import require_memory

from .numeric import find_slips

#: The share of the labels that is held out when there is no `val_mask`.
HOLD_OUT = 0.1
#: And of the parents, which are fewer.
FAMILY_HOLD_OUT = 0.2
#: Classes with fewer labels than this keep them all.
MIN_LABELS = 5
#: More validation nodes than this would tell no more.
MAX_HELD = 10_000
#: Beyond this many deviations from zero, float32 keeps under two digits.
MAX_OFFSET = 1e5


@dataclass
class Supervision:
    """The labels of a whole graph, on the CPU."""

    task: Task
    y: Tensor
    #: The class ids, or the columns of `y`, that training sees.
    classes: Tensor
    train: Tensor
    val: Tensor
    cold: Tensor
    #: What standardises a regression's targets.
    mean: float = 0.0
    std: float = 1.0

    @classmethod
    def read(cls, graph: Graph, cold: Tensor, numeric: bool) -> 'Supervision':
        """Takes :obj:`y` as numbers if :obj:`numeric`, and else as classes."""
        if (y := graph.y) is None:
            raise ValueError(
                "The graph has no labels 'y'. 'ColdStartEmbedder' needs none"
            )
        if not numeric and graph.schema is not None and graph.schema.target:
            raise ValueError(
                "The table's 'target' holds numbers. Use 'ColdStartRegressor', "
                "or pass the column as 'label'"
            )
        if numeric:
            task, y = 'regression', _numbers(graph, y.cpu())
            known = ~y[:, 0].isnan()
        elif y.dim() == 2:
            task, y, known = 'multilabel', y.cpu(), graph.labelled_mask
        else:
            task, y, known = (
                'multiclass',
                class_ids(y.cpu()),
                graph.labelled_mask,
            )
        test = graph.cpu_mask('test_mask')
        val = graph.cpu_mask('val_mask') & ~test & known
        train = (
            graph.cpu_mask('train_mask', True) & ~(val | test | cold) & known
        )
        classes = y[train].unique() if y.dim() == 1 else torch.arange(y.size(1))
        out = cls(TASKS[task], y, classes, train, val, cold)
        out._check(graph)
        if task == 'multiclass':
            out.val &= torch.isin(y, classes)
        elif numeric:
            train[find_slips(graph, y[:, 0], train)] = False
            out.mean, out.std = float(y[train].mean()), float(y[train].std())
            if abs(out.mean) > MAX_OFFSET * out.std:
                raise ValueError(
                    f"'y' varies by {out.std:.3g} around {out.mean:.3g}, which "
                    f"float32 cannot tell apart. Subtract a constant"
                )
        return out

    @property
    def is_non_negative(self) -> bool:
        """Whether the targets are numbers, and none that is read is below 0."""
        seen = self.y[self.train | self.val]
        return self.task.is_numeric and bool(seen.min() >= 0)

    def hold_out(self, generator: Generator) -> int:
        """Makes some labelled nodes cold, if none are set aside to validate,
        and returns how many.
        """
        if bool(self.val.any()):
            return 0
        nodes = self.train.nonzero()[:, 0]
        nodes = nodes[torch.randperm(len(nodes), generator=generator)]
        groups: tuple[Tensor, ...] = (nodes,)
        if self.y.dim() == 1:
            counts = self.y[nodes].unique(return_counts=True)[1]
            groups = nodes[self.y[nodes].argsort(stable=True)].split(
                counts.tolist()
            )
        share = min(HOLD_OUT, MAX_HELD / len(nodes))
        for group in groups:
            if len(group) >= MIN_LABELS:
                self.val[group[: max(round(share * len(group)), 1)]] = True
        self.train, self.cold = self.train & ~self.val, self.cold | self.val
        return int(self.val.sum())

    def hold_out_families(self, families: Tensor, generator: Generator) -> int:
        """Makes the labelled nodes of some parents cold, so that validation
        meets new parents, and returns how many nodes.
        """
        present = families[self.train].unique()
        share = min(FAMILY_HOLD_OUT, MAX_HELD / int(self.train.sum()))
        order = torch.randperm(len(present), generator=generator)
        chosen = present[order[: round(share * len(present))]]
        held = self.train & torch.isin(families, chosen)
        if self.y.dim() == 1:  # Every class must stay in training.
            held &= torch.isin(self.y, self.y[self.train & ~held])
        self.val, self.cold = self.val | held, self.cold | held
        self.train = self.train & ~held
        return int(held.sum())

    def targets(self, nodes: Tensor) -> Tensor:
        """Returns ``[n, C]`` for labelled nodes."""
        y = self.y[nodes]
        if y.dim() == 1:
            position = torch.searchsorted(self.classes, y)
            return F.one_hot(position, len(self.classes)).float()
        return ((y - self.mean) / self.std).float()

    def warm_targets(self) -> tuple[Tensor, Tensor]:
        """Returns the warm nodes' targets, and the mask of the known ones."""
        known = self.train[~self.cold]
        require_memory(
            12 * len(known) * len(self.classes),
            f"Targets for {len(self.classes):,} classes",
            "Merge rare classes",
        )
        truth = torch.zeros(len(known), len(self.classes))
        truth[known] = self.targets(self.train.nonzero()[:, 0])
        return truth, known

    def _check(self, graph: Graph) -> None:
        seen, names = self.y[self.train], graph.class_names
        if self.task.name == 'multilabel' and not bool(
            ((seen == 0) | (seen == 1)).all()
        ):
            raise ValueError("A multi-label 'y' must hold zeros and ones")
        if not bool((seen != seen[:1]).any()):
            what = 'values' if self.task.is_numeric else 'classes'
            raise ValueError(
                f"Training needs labels of two or more {what} on "
                f"warm nodes (got {seen[:1].tolist()})"
            )
        last = int(self.classes[-1])
        if names is not None and last >= len(names):
            raise ValueError(
                f"'y' has the class {last}, but there are only {len(names)} "
                f"'class_names'"
            )


def _numbers(graph: Graph, y: Tensor) -> Tensor:
    if graph.class_names is not None and graph.schema is not None:
        raise ValueError(
            "The table's 'label' holds classes. Pass a column of numbers as "
            "'target'"
        )
    if y.dim() != 1 or bool(y.isinf().any()):
        raise ValueError(
            f"'y' must hold one finite number, or NaN, for each node (got "
            f"shape {list(y.shape)})"
        )
    y = y.double()
    dropped = ~graph.labelled_mask & ~y.isnan()
    if graph.mask('cold_mask') is not None and bool(dropped.any()):
        masks = (
            graph.cpu_mask(f'{part}_mask', True)
            for part in ('train', 'val', 'test')
        )
        if not any(bool(mask[dropped].any()) for mask in masks):
            raise ValueError(
                "'y' holds whole numbers from -1, which the split took for "
                "class ids with -1 unlabelled. Write NaN for unlabelled, or "
                "shift the values"
            )
    return y.unsqueeze(1)
