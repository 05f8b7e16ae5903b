import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.nn import ModuleList
from torch.nn.parameter import is_lazy

from torch_geometric_cold.utils import (
    dropout,
    hide_modalities,
    require_at_least,
    require_share,
)

from .attention import ColdStartLayer
from .experts import MixtureOfExperts
from .init import empty, materialize_on_load, reset_layers, uniform
from .losses import teaching_loss
from .mlp import two_layers
from .tasks import Task


class NTSFormerOutput(NamedTuple):
    """What :class:`NTSFormer` returns."""

    #: Log-probabilities from a node's own features, ``[N, C]``.
    student: Tensor
    #: Log-probabilities that use the neighbour tokens, if any were given.
    teacher: Tensor | None
    #: The experts' gate scores for each token, ``[N, L, num_experts]``.
    gate: Tensor


class NTSFormer(torch.nn.Module):
    r"""The Neighbor-to-Self Graph Transformer from the `"NTSFormer: A
    Self-Teaching Graph Transformer for Multimodal Isolated Cold-Start Node
    Classification" <https://arxiv.org/abs/2507.04870>`_ paper. Each node is
    the sequence

    .. math::
        [\, \mathbf{x}^1, \ldots, \mathbf{x}^M, \mathrm{CLS}_S \mid
        (\hat{A} X^1)_i, \ldots, (\hat{A}^K X^M)_i, \mathrm{CLS}_T \,],

    in which tokens left of the bar cannot see those right of it. The student
    reads :math:`\mathrm{CLS}_S` and the teacher the last two tokens.

    Args:
        in_channels: The width of each modality, or -1 for each to take them
            from the first call.
        hidden_channels: The width of the Transformer.
        out_channels: The number of classes.
        num_hops: The number :math:`K` of neighbour tokens for each modality.
        num_layers: The number of Transformer layers.
        heads: The number of attention heads.
        num_experts: The number of routed experts, beside the shared one.
        top_k: The number of routed experts that a token visits.
        dropout: The dropout rate in the Transformer.
        input_dropout: The dropout rate on features and neighbour tokens.
        modality_dropout: The chance that training hides a modality of a
            node. It never hides the last one.
        log_softmax: Whether outputs are log-probabilities of one class, or
            raw scores for tags and numbers.
    """

    def __init__(
        self,
        in_channels: int | Sequence[int],
        hidden_channels: int,
        out_channels: int,
        num_hops: int = 2,
        num_layers: int = 2,
        heads: int = 2,
        num_experts: int = 6,
        top_k: int = 2,
        dropout: float = 0.5,
        input_dropout: float = 0.2,
        modality_dropout: float = 0.25,
        log_softmax: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = (
            [in_channels] if isinstance(in_channels, int) else list(in_channels)
        )
        require_at_least(
            1,
            in_channels=min(
                (1 if x == -1 else x for x in self.in_channels), default=0
            ),
            hidden_channels=hidden_channels,
            heads=heads,
            out_channels=out_channels,
            num_hops=num_hops,
            num_layers=num_layers,
            top_k=top_k,
        )
        require_at_least(0, num_experts=num_experts)
        require_share(
            dropout=dropout,
            input_dropout=input_dropout,
            modality_dropout=modality_dropout,
        )
        if hidden_channels % heads != 0:
            raise ValueError(
                f"'hidden_channels' (got {hidden_channels}) must "
                f"be a multiple of 'heads' (got {heads})"
            )
        self.hidden_channels = hidden_channels
        self.out_channels = out_channels
        self.num_hops = num_hops
        self.input_dropout = input_dropout
        self.modality_dropout = modality_dropout
        self.log_softmax = log_softmax

        width = -1 if -1 in self.in_channels else max(self.in_channels)
        length = len(self.in_channels) * (num_hops + 1) + 2
        self.miss_token = empty(1, width)
        self.cls_tokens = empty(2, width)
        self.positions = empty(length, hidden_channels)
        self.experts = MixtureOfExperts(
            width, hidden_channels, length, num_experts, top_k
        )
        self.layers = ModuleList(
            ColdStartLayer(hidden_channels, heads, dropout)
            for _ in range(num_layers)
        )
        self.student_head = two_layers(hidden_channels, out_channels)
        self.teacher_head = two_layers(hidden_channels, out_channels)
        self.register_load_state_dict_pre_hook(materialize_on_load)
        self.reset_parameters()

    def reset_parameters(self, generator: Generator | None = None) -> None:
        """Resets all learnable parameters."""
        for param in (self.miss_token, self.cls_tokens, self.positions):
            uniform(param, 0.05, generator)
        self.experts.reset_parameters(generator)
        reset_layers(self, generator)

    def forward(
        self,
        xs: Tensor | Sequence[Tensor],
        hops: Tensor | Sequence[Tensor] | None = None,
        missing: Tensor | None = None,
        generator: Generator | None = None,
    ) -> NTSFormerOutput:
        """Runs the student and, given neighbour tokens, the teacher.

        Args:
            xs: For each modality, features ``[N, d]``.
            hops: For each modality, tokens ``[N, K, d]`` from
                :class:`~torch_geometric_cold.transforms.MultiHopTokens`.
            missing: Which modalities each node lacks, bool ``[N, M]``.
            generator: The source of dropout, if not torch's global one.
        """
        is_index = isinstance(hops, Tensor) and not hops.is_floating_point()
        if is_index or isinstance(xs, Mapping) or isinstance(hops, Mapping):
            raise TypeError(
                "NTSFormer takes neighbour tokens from 'MultiHopTokens', not "
                "edges. Call 'model(data.x, data.x_hops)', or a fitted "
                "estimator's 'to_module()' for PyG's usual form"
            )
        if -1 in self.in_channels:
            self._materialize([xs] if isinstance(xs, Tensor) else xs)
        x = self._stack(xs, 'xs', ())
        num_nodes, num_modalities, _ = x.shape
        if missing is None:
            missing = x.new_zeros(x.shape[:2], dtype=torch.bool)
        elif missing.shape != x.shape[:2] or missing.dtype != torch.bool:
            raise ValueError(
                f"'missing' must be bool {list(x.shape[:2])} "
                f"(got {missing.dtype} {list(missing.shape)})"
            )
        if self.training:
            missing = hide_modalities(missing, self.modality_dropout, generator)
        x = x.masked_fill(missing.unsqueeze(2), 0.0)
        if hops is not None:
            tokens = self._stack(hops, 'hops', (self.num_hops,))
            x = torch.cat([x, tokens.flatten(1, 2)], dim=1)
        x = dropout(x, self.input_dropout if self.training else 0.0, generator)
        h, gate = self._embed(x, missing)

        num_self = num_modalities + 1
        for layer in self.layers[:-1]:
            h = layer(h, h, num_self, num_self, generator)
        read = h[:, num_modalities:num_self]
        if hops is not None:
            read = torch.cat([read, h[:, -2:]], dim=1)
        h = self.layers[-1](read, h, 1, num_self, generator)

        student, teacher = self.student_head(h[:, 0]).to(gate.dtype), None
        if hops is not None:
            teacher = self.teacher_head(h[:, 1:]).to(gate.dtype)
            teacher = (
                teacher.log_softmax(2).logsumexp(1) - math.log(2)
                if self.log_softmax
                else teacher.mean(1)
            )
        if self.log_softmax:
            student = student.log_softmax(1)
        return NTSFormerOutput(student, teacher, gate)

    def loss(
        self,
        out: NTSFormerOutput,
        y: Tensor,
        known: Tensor | None = None,
        student: bool = False,
        task: Task | None = None,
    ) -> dict[str, Tensor]:
        r"""Returns the paper's terms. Its objective is
        ``classification + teaching + 0.1 * balance``.

        Args:
            out: The result of a call. Without neighbour tokens there is no
                ``classification`` or ``teaching``, which need the teacher.
            y: Labels ``[N]`` with -1 for none, or soft labels ``[N, C]``.
            known: The mask of the rows of ``[N, C]`` that count, if not all.
            student: Whether to add a term of that name, in which the student
                learns :obj:`y` itself.
            task: What turns raw scores into tags or numbers.
        """
        if out.teacher is None and not student:
            raise ValueError(
                "The loss needs the teacher: pass 'hops' to the model"
            )
        if y.dim() == 1:
            known = y >= 0
            y = F.one_hot(y.clamp(min=0), self.out_channels).to(out.student)
        divergence = teaching_loss if task is None else task.loss
        predict = torch.exp if task is None else task.predict

        def learn(scores: Tensor) -> Tensor:
            if known is None:
                return divergence(scores, y)
            # The other rows agree, and so give no gradient.
            target = y.where(known.unsqueeze(1), predict(scores.detach()))
            share = known.sum().clamp(min=1) / len(known)
            return divergence(scores, target) / share

        terms = {'student': learn(out.student)} if student else {}
        if out.teacher is not None:
            taught = predict(out.teacher.detach())
            terms['classification'] = learn(out.teacher)
            terms['teaching'] = divergence(out.student, taught)
        terms['balance'] = self.experts.balance_loss(out.gate.flatten(0, 1))
        return terms

    @torch.compiler.disable
    def _materialize(self, xs: Sequence[Tensor]) -> None:
        if len(xs) != len(self.in_channels):
            raise ValueError(
                f"'xs' has {len(xs)} modalities. Pass "
                f"'in_channels={[-1] * len(xs)}'"
            )
        pairs = zip(self.in_channels, xs, strict=True)
        self.in_channels = [x.size(-1) if n == -1 else n for n, x in pairs]
        if is_lazy(self.miss_token):  # Unless it has loaded its weights.
            width = max(self.in_channels)
            for count, tokens in enumerate(
                (self.miss_token, self.cls_tokens), 1
            ):
                tokens.materialize((count, width))
                uniform(tokens, 0.05, None)
            self.experts.materialize(width)

    def _stack(
        self,
        parts: Tensor | Sequence[Tensor],
        name: str,
        middle: tuple[int, ...],
    ) -> Tensor:
        parts = [parts] if isinstance(parts, Tensor) else parts
        found = [list(part.shape[1:]) for part in parts]
        wanted = [[*middle, width] for width in self.in_channels]
        if found != wanted:
            raise ValueError(
                f"'{name}' must hold rows of shapes {wanted} (got {found})"
            )
        width = self.miss_token.size(1)
        parts = [part.to_dense().to(self.miss_token.dtype) for part in parts]
        return torch.stack(
            [
                part
                if part.size(-1) == width
                else F.pad(part, (0, width - part.size(-1)))
                for part in parts
            ],
            dim=-2,
        )

    def _embed(self, x: Tensor, missing: Tensor) -> tuple[Tensor, Tensor]:
        """Projects the data tokens and the learned ones, the latter once for
        the whole batch, and lays both out as sequences.
        """
        num_nodes, count, _ = x.shape
        m = missing.size(1)
        place = torch.arange(len(self.positions), device=x.device)
        data_place = torch.cat([place[:m], place[m + 1 : count + 1]])
        data = self.experts(
            x.flatten(0, 1),
            data_place.repeat(num_nodes),
            F.pad(missing, (0, count - m)).flatten(),
        )
        num_cls = 1 if count == m else 2
        learned = self.experts(
            torch.cat(
                [self.miss_token.expand(m, -1), self.cls_tokens[:num_cls]]
            ),
            torch.cat([place[: m + 1], place[-1:]])[: m + num_cls],
        )

        def lay_out(data: Tensor, learned: Tensor) -> Tensor:
            own, near = data.view(num_nodes, count, data.size(1)).split(
                [m, count - m], dim=1
            )
            learned = learned.to(data.dtype).expand(num_nodes, -1, -1)
            own = torch.where(missing.unsqueeze(2), learned[:, :m], own)
            return torch.cat(
                [own, learned[:, m : m + 1], near, learned[:, m + 1 :]], dim=1
            )

        h, gate = map(lay_out, data, learned)
        return h + self.positions[: count + num_cls].to(h.dtype), gate

    def __repr__(self) -> str:
        return (
            f'{self.__class__.__name__}({self.in_channels}, '
            f'{self.hidden_channels}, {self.out_channels}, '
            f'num_hops={self.num_hops}, num_layers={len(self.layers)})'
        )
