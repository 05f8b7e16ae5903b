from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from torch_geometric_cold.nn.losses import check_tau
from torch_geometric_cold.training.recipe import Recipe
from torch_geometric_cold.utils import require_choice

#: The default's tau is the number of nodes in this unit, from 1 to a bound. A
#: high one separates many small communities, and on few nodes memorises them.
NODES_PER_TAU, MAX_TAU = 4000, 6.0
#: A longer fit memorises, unless there are several nodes for each column. So it
#: grows from so many of those, and so many in all, up to this many times.
NODES_PER_COLUMN, LEAST_NODES, MAX_LENGTH = 4, 1800, 3.0
#: The default's weight of the CCA target, which holds back memorising. A graph
#: of more nodes than these has less need of it, and would pay in memory.
GUIDE, MAX_GUIDED = 0.3, 30_000


@dataclass(frozen=True, kw_only=True)
class CoCoMGRecipe(Recipe):
    r"""How the embedder trains. The loss is the paper's,

    .. math::
        \alpha \, \text{local} + \beta \, (\text{consistency} + \gamma \,
        \text{decorrelation}).

    It also has the settings of :class:`Recipe`.

    Args:
        channels: The width of each layer. The last is the embedding's.
        shared_encoder: Whether one encoder serves all views. In the paper each
            has its own.
        num_neighbors: Adds a view that joins each node to this many of its
            nearest by features. It needs a shared encoder.
        dropout: The dropout rate on the features. By default it grows with the
            number of words, or of an embedding's columns, that a row can spare.
        norm: Whether to normalise the hidden layers and the embeddings, and to
            sort those by their variance. The paper does not.
        sum_bags_to_one: Whether a bag of words is divided by its sum, as in the
            paper, and not encoded.
        alpha: The weight of the local term.
        beta: The weight of the two correlation terms. A shared encoder has no
            other to be consistent with, so only decorrelation is left.
        gamma: The weight of decorrelation within those.
        guide: The weight of a further term, one less the cosine with the
            :class:`~torch_geometric_cold.transforms.ConsensusTarget` of the
            views that are trained on. By default 0.3 up to 30,000 nodes, and
            none above. A warm start takes the earlier embeddings instead, at
            0.5 unless this is above zero.
        tau: The local term's inverse temperature. By default it grows with the
            number of nodes.
        order: The power of :math:`\hat{A}` that gives :math:`W`.
        proximity: ``'walks'`` samples :math:`W` in mini-batches, and
            ``'exact'`` forms it and encodes every node in each step.
        num_rows: The rows of :math:`W` that a step samples. By default
            :obj:`batch_size` for walks, and all for the exact loss.
    """

    channels: Sequence[int] = (256, 64)
    shared_encoder: bool = True
    num_neighbors: int = field(default=15, metadata={'least': 0})
    dropout: float | None = None
    norm: bool = True
    sum_bags_to_one: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    gamma: float = 5.0
    guide: float | None = None
    tau: float | None = None
    order: int = 2
    proximity: str = 'walks'
    num_rows: int | None = None
    batch_size: int | None = 256
    steps: int = 340
    modality_dropout: float = 0.15

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(('walks', 'exact'), proximity=self.proximity)
        if not (self.guide or self.alpha or self.beta):
            raise ValueError(
                "One of 'guide', 'alpha' and 'beta' must be above zero"
            )
        if self.tau is not None:
            check_tau(self.tau)
        if self.num_neighbors and not self.shared_encoder:
            raise ValueError("'num_neighbors' needs 'shared_encoder=True'")
        channels = (
            [self.channels] if isinstance(self.channels, int) else self.channels
        )
        object.__setattr__(self, 'channels', tuple(channels))

    @property
    def is_wide(self) -> bool:
        return self.proximity == 'exact'

    def sized(self, num_nodes: int, num_columns: int) -> 'CoCoMGRecipe':
        """Settles the batch, tau and the steps, for some warm nodes that share
        some columns.
        """
        tau = min(max(num_nodes / NODES_PER_TAU, 1.0), MAX_TAU)
        ratio = num_nodes / max(NODES_PER_COLUMN * num_columns, LEAST_NODES)
        length = max(min(ratio, MAX_LENGTH), tau ** (2 / 3))
        return replace(
            self,
            batch_size=num_nodes
            if self.is_wide
            else self.num_rows or self.batch_size,
            tau=self.tau or tau,
            guide=self.guide_for(num_nodes),
            steps=round(self.steps * length),
        )

    def guide_for(self, num_nodes: int) -> float:
        default = GUIDE * (num_nodes <= MAX_GUIDED)
        return default if self.guide is None else self.guide

    def idle_settings(self) -> dict[str, str]:
        """The settings that cannot change a fit, each with the reason."""
        idle, exact = {}, self.proximity == 'exact'
        if not self.alpha:
            idle['tau'] = "'alpha' is zero"
            if exact:
                idle['order'] = idle['num_rows'] = idle['tau']
        if not self.beta:
            idle['gamma'] = "'beta' is zero"
        elif self.shared_encoder and not self.gamma:
            idle['beta'] = "'gamma' is zero, and one encoder serves all views"
        return idle

    def weigh(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """Leaves out the terms that do not count."""
        weights = {
            'local': self.alpha,
            'consistency': self.beta * (not self.shared_encoder),
            'decorrelation': self.beta * self.gamma,
            'guide': self.guide,
        }
        return {k: w * terms[k] for k, w in weights.items() if w}


# The settings in the authors' code.
_ACM = CoCoMGRecipe(
    channels=(256, 256, 128, 128),
    shared_encoder=False,
    num_neighbors=0,
    dropout=0.5,
    norm=False,
    sum_bags_to_one=True,
    alpha=5.0,
    beta=1.0,
    gamma=0.1,
    guide=0.0,
    tau=1.0,
    order=3,
    proximity='exact',
    epochs=200,
    lr=0.005,
    anneal=False,
    modality_dropout=0.0,
)
RECIPES = {
    'default': CoCoMGRecipe(),
    'paper': _ACM,
    'paper-acm': _ACM,
    'paper-imdb': replace(
        _ACM,
        channels=(256, 128, 128),
        dropout=0.3,
        alpha=1.0,
        gamma=1.0,
        epochs=500,
        lr=0.01,
    ),
    'paper-dblp': replace(
        _ACM,
        channels=(512, 256, 256, 128, 128),
        dropout=0.1,
        alpha=10.0,
        gamma=1.0,
        tau=2.0,
        epochs=2000,
        lr=0.001,
    ),
    'paper-freebase': replace(
        _ACM,
        channels=(256, 256, 128),
        dropout=0.0,
        alpha=10.0,
        gamma=1e-5,
        tau=5.0,
        order=4,
        epochs=600,
        lr=0.001,
    ),
}
