from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_geometric_cold.training.recipe import Recipe
from torch_geometric_cold.utils import require_choice


@dataclass(frozen=True, kw_only=True)
class CoCoMGRecipe(Recipe):
    r"""How the embedder trains. For :math:`V` views and a consensus target
    :math:`t`, the loss is

    .. math::
        \alpha \, \text{local} + \beta \, (\text{consistency} + \gamma \,
        \text{decorrelation}) + \text{guide} \cdot (1 - \cos(z, t)).

    It also has the settings of :class:`Recipe`.

    Args:
        channels: The width of each layer. The last is the embedding's.
        dropout: The dropout rate on the features. By default it grows with the
            number of words, or of an embedding's columns, that a row can spare.
        norm: Whether to normalise the hidden layers and the embeddings.
        sum_bags_to_one: Whether a bag of words is divided by its sum, as in the
            paper, and not encoded.
        guide: The weight of the consensus target.
        alpha: The weight of the paper's local term.
        beta: The weight of its two correlation terms. With either of these,
            each view gets an encoder of its own.
        gamma: The weight of decorrelation within those.
        tau: The local term's inverse temperature.
        order: The power of :math:`\hat{A}` that gives :math:`W`.
        proximity: ``'walks'`` samples :math:`W` in mini-batches, and
            ``'exact'`` forms it and encodes every node in each step.
        num_rows: The rows of :math:`W` that a step samples. By default 32 for
            walks, and all for the exact loss.
    """

    channels: Sequence[int] = (256, 64)
    dropout: float | None = None
    norm: bool = True
    sum_bags_to_one: bool = False
    guide: float = 1.0
    alpha: float = 0.0
    beta: float = 0.0
    gamma: float = 0.1
    tau: float = 1.0
    order: int = 2
    proximity: str = 'walks'
    num_rows: int | None = None
    batch_size: int | None = 512
    steps: int = 600
    min_epochs: int = 4
    modality_dropout: float = 0.15

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(('walks', 'exact'), proximity=self.proximity)
        if not (self.guide or self.alpha or self.beta):
            raise ValueError(
                "One of 'guide', 'alpha' and 'beta' must be above zero"
            )
        channels = (
            [self.channels] if isinstance(self.channels, int) else self.channels
        )
        object.__setattr__(self, 'channels', tuple(channels))

    @property
    def is_wide(self) -> bool:
        return self.proximity == 'exact'


# The settings in the authors' code.
_ACM = CoCoMGRecipe(
    channels=(256, 256, 128, 128),
    dropout=0.5,
    norm=False,
    sum_bags_to_one=True,
    guide=0.0,
    alpha=5.0,
    beta=1.0,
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
