import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import get_args

from torch_geometric_cold.utils import require_at_least, require_share

#: A tiny graph reaches its steps only by this many epochs, which is plenty.
MAX_EPOCHS = 300
SMALL_BATCH = 256
WARMUP_STEPS = 20
#: A gain in the share of variance explained that pays for twice the time.
CLEAR_GAIN = 0.04


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that every estimator has. Change one with
    :func:`dataclasses.replace`, or by making a new recipe.

    Args:
        epochs: The most passes over the nodes. By default enough for
            :obj:`steps`.
        steps: About how many steps a fit takes without :obj:`epochs`. Small and
            medium graphs need about as many.
        min_epochs: The fewest passes without :obj:`epochs`, which is what
            large graphs get.
        growth: Without :obj:`epochs`, a fit doubles its length while its
            validation score still rises clearly, to at most this multiple.
        patience: Stops after this many epochs without a better score. By
            default it never does.
        min_steps: The steps before :obj:`patience` can stop a fit. A long
            warm-up may teach nothing at first, and leave the lead to luck.
        batch_size: The nodes in a step, over all processes. By default 256,
            and up to 2,048 on large graphs.
        lr: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        warmup_epochs: The epochs over which the rate rises from zero, or half
            of the fit if that is less. Without them, a rate that is annealed
            rises for 20 steps.
        anneal: Whether the rate falls to zero over the second half.
        max_norm: Longer gradients are clipped to this length.
        average: Whether the weights that are validated and kept are a running
            mean, over about the last tenth of the steps (Shamir and Zhang
            2013). It takes out the noise of a rate that is not annealed.
        modality_dropout: The chance that training hides a modality of a node,
            so that the model learns to do without it.
        normalize_edges: Whether to ignore the direction of edges and the unit
            of their weights, and to weigh a shared value by its rarity.
            Otherwise a view is :class:`~torch_geometric.nn.GCNConv`'s operator.
    """

    epochs: int | None = None
    steps: int = 300
    min_epochs: int = 2
    growth: int = 1
    patience: int | None = None
    min_steps: int = field(default=0, metadata={'least': 0})
    batch_size: int | None = None
    lr: float = 0.01
    weight_decay: float = 0.0
    warmup_epochs: int | None = None
    anneal: bool = True
    max_norm: float | None = None
    average: bool = False
    modality_dropout: float = 0.3
    normalize_edges: bool = True

    def __post_init__(self) -> None:
        for spec in fields(self):
            name, value = spec.name, getattr(self, spec.name)
            if value is None and type(None) in get_args(spec.type):
                continue
            if name.endswith('dropout'):
                require_share(**{name: value})
            elif spec.type in (int, int | None):
                require_at_least(spec.metadata.get('least', 1), **{name: value})
            elif spec.type in (float, float | None) and not (
                isinstance(value, Real) and 0 <= float(value) < math.inf
            ):
                raise ValueError(
                    f"'{name}' must be finite and not negative (got {value!r})"
                )

    @property
    def is_wide(self) -> bool:
        """Whether its products are large enough to gain from bfloat16."""
        return False

    def batch(self, num_nodes: int, least: int = SMALL_BATCH) -> int:
        # Larger graphs take larger batches, to keep an epoch near 256 steps.
        return self.batch_size or min(max(num_nodes // 256, least), 2048)

    def schedule(self, num_nodes: int) -> 'Schedule':
        steps = math.ceil(num_nodes / self.batch(num_nodes))
        epochs = most = self.epochs or 0
        if not epochs:
            epochs = min(max(self.steps // steps, self.min_epochs), MAX_EPOCHS)
            most = min(epochs * self.growth, MAX_EPOCHS)
        warmup = WARMUP_STEPS * self.anneal
        if self.warmup_epochs:
            warmup = steps * min(2 * self.warmup_epochs, epochs) // 2
        patience = self.patience or most
        return Schedule(epochs, steps, patience, most, self.is_wide, warmup)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    patience: int
    max_epochs: int
    #: Whether the steps gain from bfloat16.
    is_wide: bool
    warmup_steps: int

    def extended(self, epochs: int, scores: Sequence[float]) -> int:
        """Returns the length of a fit that has :obj:`scores` so far. Halfway,
        before the rate falls, it doubles if the last quarter gained clearly.
        """
        half, quarter = epochs // 2, epochs // 4
        if len(scores) != half or quarter == 0:
            return epochs
        rises = max(scores) > max(scores[:quarter]) + CLEAR_GAIN
        return min(2 * epochs, self.max_epochs) if rises else epochs
