import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.nn import ModuleList

from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.features.tokens import Tokenizer
from torch_geometric_cold.nn import NTSFormer
from torch_geometric_cold.targets.tasks import TASKS
from torch_geometric_cold.utils import move

#: Encoded rows have unit length. This one suits the experts' first layer.
GAIN = 8.0


class SupervisedNetwork(Network):
    """NTSFormer on tokens, averaged with a linear model on every column.

    Args:
        scale: With :obj:`offset`, calibrates the scores or gives them the
            target's unit.
        linear: The linear model's weights, its bias in the last row.
        linear_share: Its share of the scores.
        edge_blend: The weights of :meth:`LinearStudent.edge_blend`.
    """

    model_class = NTSFormer
    title = 'NTSFormer'
    scale: Tensor
    offset: Tensor
    linear: Tensor | None

    def __init__(
        self,
        encoders: Mapping[str, FeatureEncoder],
        arguments: dict[str, Any],
        tokenizers: Sequence[dict[str, Any]],
        task: str,
        scale: Tensor | None = None,
        offset: Tensor | None = None,
        linear: Tensor | None = None,
        linear_share: float = 0.0,
        edge_blend: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(encoders, arguments)
        self.tokenizers: Any = ModuleList(
            Tokenizer(**state) for state in tokenizers
        )
        self.task, self.linear_share = TASKS[task], linear_share
        self.output_name = 'values' if task == 'regression' else 'probabilities'
        self.edge_blend = edge_blend
        count = arguments['out_channels']
        self.register_buffer(
            'scale', torch.ones(count) if scale is None else scale
        )
        self.register_buffer(
            'offset', torch.zeros(count) if offset is None else offset
        )
        self.register_buffer('linear', linear)

    def config(self) -> dict[str, Any]:
        return super().config() | {
            'tokenizers': [tokenizer.config() for tokenizer in self.tokenizers],
            'task': self.task.name,
            'scale': self.scale,
            'offset': self.offset,
            'linear': self.linear,
            'linear_share': self.linear_share,
            'edge_blend': self.edge_blend,
        }

    def read_warm(self, warm: Subgraph) -> Tokens:
        tokenizers = copy.deepcopy(list(self.tokenizers))  # Which stay as now.
        return Tokens.propagate(
            warm, super().read_warm(warm), tokenizers, self.model.num_hops
        )

    def own_tokens(self, rows: Rows) -> list[Tensor]:
        pairs = zip(self.tokenizers, rows.features, strict=True)
        return [GAIN * tokenizer(x) for tokenizer, x in pairs]

    def hop_tokens(self, hops: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.tokenizers, hops, strict=True)
        return [
            GAIN * tokenizer.finish(move(x, self.device))
            for tokenizer, x in pairs
        ]

    def student(self, rows: Rows) -> Tensor:
        return self.model(self.own_tokens(rows), None, rows.missing).student

    def linear_scores(self, rows: Rows) -> Tensor:
        assert self.linear is not None
        return rows.joined() @ self.linear[:-1] + self.linear[-1]

    def scores(self, rows: Rows) -> Tensor:
        return self.with_linear(self.student(rows), rows)

    def with_linear(self, scores: Tensor, rows: Rows) -> Tensor:
        if self.linear is None:
            return scores
        return scores.lerp(self.linear_scores(rows), self.linear_share)

    def finish(self, scores: Tensor) -> Tensor:
        return self.task.predict(torch.addcmul(self.offset, scores, self.scale))

    def forward(self, rows: Rows) -> Tensor:
        return self.finish(self.scores(rows))

    def set_linear(
        self,
        weights: Tensor,
        share: float,
        blend: dict[str, Any],
        columns: Tensor,
    ) -> None:
        """Takes the weights of some outputs. After a warm start they are
        averaged with the old ones, which alone know the absent words and
        classes.
        """
        new = torch.zeros(len(weights), self.model.out_channels)
        new[:, columns] = weights.cpu()
        old = torch.zeros_like(new) if self.linear is None else self.linear
        self.linear = (old + new) / (old.ne(0).float() + new.ne(0)).clamp(min=1)
        prior = torch.zeros(new.size(1)).index_copy(
            0, columns, blend['prior'].cpu()
        )
        self.linear_share, self.edge_blend = share, blend | {'prior': prior}

    def grown(
        self,
        encoders: Mapping[str, FeatureEncoder],
        tokenizers: Sequence[Tokenizer],
        source: Sequence[int],
        generator: Generator,
    ) -> 'SupervisedNetwork':
        """Returns a copy that reads further words, and whose output i is the
        old output :obj:`source[i]`, or a fresh one at -1.
        """
        network = SupervisedNetwork(
            encoders,
            self.arguments | {'out_channels': len(source)},
            [tokenizer.config() for tokenizer in tokenizers],
            self.task.name,
            linear_share=self.linear_share,
        ).initialize(generator)
        kept = [i for i, old in enumerate(source) if old >= 0]
        old = [source[i] for i in kept]
        heads = self.model.student_head, self.model.teacher_head
        outputs = {param for head in heads for param in head[-1].parameters()}
        for mine, theirs in zip(
            self.model.parameters(), network.model.parameters(), strict=True
        ):
            if mine in outputs:
                theirs.data[kept] = mine.data[old].cpu()
            else:
                theirs.data.copy_(mine.data)
        if self.linear is not None:
            widths = [encoder.out_width for encoder in self.encoders.values()]
            *parts, bias = self.linear.cpu().split([*widths, 1])
            parts = [
                F.pad(part, (0, 0, 0, encoder.out_width - len(part)))
                for part, encoder in zip(parts, encoders.values(), strict=True)
            ]
            network.linear = F.pad(torch.cat([*parts, bias]), (0, 1))[
                :, list(source)
            ]
        return network
