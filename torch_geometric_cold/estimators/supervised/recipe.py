from dataclasses import dataclass, field

from torch_geometric_cold.features.prepare import TOKEN_WIDTH
from torch_geometric_cold.training.recipe import Recipe
from torch_geometric_cold.utils import require_share


@dataclass(frozen=True, kw_only=True)
class NTSFormerRecipe(Recipe):
    """How the classifier and the regressor train. It also has the settings of
    :class:`Recipe`.

    Args:
        hidden_channels: The width of the Transformer.
        token_channels: Wider modalities are projected to this width, beside a
            learned term for every column. :obj:`None` leaves them as they are.
        num_hops: The number of neighbour tokens for each modality.
        num_layers: The number of Transformer layers.
        heads: The number of attention heads.
        num_experts: The number of routed experts, beside the shared one.
        dropout: The dropout rate in the Transformer.
        input_dropout: The dropout rate on the tokens.
        feature_dropout: The dropout rate on words and on an embedding's
            columns. It is lower for many nodes or few columns.
        mixup: The most of another node that is mixed into each.
        soft_labels: Whether teacher and student learn soft labels for all warm
            nodes. Otherwise the teacher alone learns the labels alone.
        linear_share: The share of the scores that comes from a linear model on
            every column, before validation adjusts it. Zero fits none.
        smoothing: The share of the soft labels that is replaced by that model's
            fit of them. Part of a soft label cannot be told from the features,
            and the Transformer would memorise it.
        teacher: The weight of the teacher's loss.
        teacher_interval: The teacher runs on one step in this many.
        teaching: The weight of the paper's self-teaching loss.
        balance: The weight of the experts' balance loss.
        select_by_accuracy: Whether accuracy picks the best epoch, and not the
            Brier score.
    """

    hidden_channels: int = 64
    token_channels: int | None = TOKEN_WIDTH
    num_hops: int = 2
    num_layers: int = 1
    heads: int = 2
    num_experts: int = field(default=0, metadata={'least': 0})
    dropout: float = 0.0
    input_dropout: float = 0.0
    feature_dropout: float = 0.55
    mixup: float = 0.4
    soft_labels: bool = True
    linear_share: float = 0.5
    smoothing: float = 0.5
    teacher: float = 0.5
    teacher_interval: int = 3
    teaching: float = 0.0
    balance: float = 0.1
    select_by_accuracy: bool = False
    lr: float = 0.005
    weight_decay: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(
            mixup=self.mixup,
            linear_share=self.linear_share,
            smoothing=self.smoothing,
        )

    @property
    def is_wide(self) -> bool:
        return self.hidden_channels >= 256


PAPER = NTSFormerRecipe(
    hidden_channels=512,
    token_channels=None,
    num_layers=2,
    num_experts=6,
    dropout=0.5,
    input_dropout=0.2,
    feature_dropout=0.0,
    mixup=0.0,
    modality_dropout=0.25,
    soft_labels=False,
    linear_share=0.0,
    teacher=1.0,
    select_by_accuracy=True,
    teaching=1.0,
    teacher_interval=1,
    epochs=300,
    patience=20,
    batch_size=512,
    lr=2e-3,
    weight_decay=0.01,
    anneal=False,
)
RECIPES = {'default': NTSFormerRecipe(), 'paper': PAPER}
