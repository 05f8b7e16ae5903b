from bisect import bisect
from dataclasses import dataclass, field, replace

from torch import Tensor

from torch_geometric_cold.features.prepare import TOKEN_WIDTH
from torch_geometric_cold.nn import NTSFormer, NTSFormerOutput
from torch_geometric_cold.nn.tasks import Task
from torch_geometric_cold.training.recipe import SMALL_BATCH, Recipe
from torch_geometric_cold.utils import require_share

#: The numbers of warm nodes at which the default's width doubles. A word table
#: grows with the data by itself.
WIDER, WIDER_WITH_WORDS = (25_000, 50_000), (100_000,)
#: More nodes than this are visited once.
ONE_PASS = 4_000_000


@dataclass(frozen=True, kw_only=True)
class NTSFormerRecipe(Recipe):
    """How the classifier and the regressor train. It also has the settings of
    :class:`Recipe`.

    Args:
        hidden_channels: The width of the Transformer. By default 64, and up to
            256 for many nodes, which then also get more and larger steps.
        token_channels: Wider modalities are projected to this width, beside a
            learned term for every column. :obj:`None` leaves them as they are.
            A Transformer wider than 64 takes dense ones of up to eight times
            its width whole.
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
            and the Transformer would memorise it. It falls with that model's
            share of the scores.
        teacher: The weight of the teacher's loss.
        teacher_interval: The teacher runs on one step in this many.
        teaching: The weight of the paper's self-teaching loss.
        balance: The weight of the experts' balance loss.
        select_by_accuracy: Whether accuracy picks the best epoch, and not the
            Brier score.
    """

    hidden_channels: int | None = None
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
    steps: int = 350
    growth: int = 8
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
        return (self.hidden_channels or 0) >= 256

    def sized(self, num_nodes: int, has_words: bool) -> 'NTSFormerRecipe':
        """Settles the width, and what goes with it, for some warm nodes."""
        if self.hidden_channels is not None:
            return self
        sizes = WIDER_WITH_WORDS if has_words else WIDER
        factor = 2 ** bisect(sizes, num_nodes)
        return replace(
            self,
            hidden_channels=64 * factor,
            batch_size=self.batch(num_nodes, factor * SMALL_BATCH),
            steps=round(self.steps * factor**0.75),
            teacher_interval=self.teacher_interval * max(factor // 2, 1),
            min_epochs=1 if num_nodes > ONE_PASS else self.min_epochs,
        )

    @property
    def whole_channels(self) -> int:
        """A dense modality of up to this width is not projected."""
        hidden = self.hidden_channels or 0
        return 8 * hidden if hidden > 64 else 0

    def loss_terms(
        self,
        model: NTSFormer,
        out: NTSFormerOutput,
        target: Tensor,
        known: Tensor | None,
        task: Task | None = None,
    ) -> dict[str, Tensor]:
        """Weighs the model's terms. With a :obj:`known` mask only those rows
        have targets, and only the teacher learns them.
        """
        terms = model.loss(out, target, known, known is None, task)
        if 'classification' in terms:
            terms['teacher'] = terms.pop('classification')
        weights = {
            'student': 1.0,
            'teacher': self.teacher,
            'teaching': self.teaching,
            'balance': self.balance * (model.experts.num_experts > 0),
        }
        return {k: w * terms[k] for k, w in weights.items() if w and k in terms}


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
    min_steps=100,
    batch_size=512,
    lr=2e-3,
    weight_decay=0.01,
    anneal=False,
    warmup_epochs=30,
    max_norm=1.0,
    average=True,
)
RECIPES = {'default': NTSFormerRecipe(), 'paper': PAPER}
