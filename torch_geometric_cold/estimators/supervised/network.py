import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import ModuleDict, ModuleList

from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.estimators.warm_start import (
    extended_config,
    with_zero_rows,
)
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.features.rows import EncodedModality, Rows
from torch_geometric_cold.features.tokens import Tokenizer, learning_gain
from torch_geometric_cold.features.trend import Trend
from torch_geometric_cold.nn import NTSFormer
from torch_geometric_cold.nn.tasks import TASKS
from torch_geometric_cold.ops import Matrix, to_dense
from torch_geometric_cold.utils import move
from torch_geometric_cold.utils.buffers import Buffers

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
        non_negative: Whether numbers are cut off at zero.
        trends: The state of a :class:`Trend`, by the modality's position.
        fallbacks: For each level but the highest, the linear model for rows
            that have no input above it.
        linked: For each level above a node's own, the linear model's share and
            a further factor on the scores.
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
        non_negative: bool = False,
        trends: Mapping[str, dict[str, Tensor]] | None = None,
        fallbacks: Mapping[str, Tensor] | None = None,
        linked: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        super().__init__(encoders, arguments)
        self.tokenizers: Any = ModuleList(
            Tokenizer(**state) for state in tokenizers
        )
        self.task, self.linear_share = TASKS[task], linear_share
        self.output_name = 'values' if self.task.is_numeric else 'probabilities'
        self.edge_blend, self.non_negative = edge_blend, non_negative
        self.trends: Any = ModuleDict(
            {i: Trend(**state) for i, state in (trends or {}).items()}
        )
        self.fallbacks, self.linked = (
            Buffers(**fallbacks or {}),
            dict(linked or {}),
        )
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
            'non_negative': self.non_negative,
            'trends': {i: trend.tensors() for i, trend in self.trends.items()},
            'fallbacks': self.fallbacks.tensors(),
            'linked': self.linked,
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
        x = rows.joined()
        scores = x @ self.linear[:-1] + self.linear[-1]
        for level, weight in sorted(self.fallbacks.named_buffers())[::-1]:
            fallback = x @ weight[:-1] + weight[-1]
            scores = scores.where(self.has_above(int(level), rows), fallback)
        return scores

    def scores(self, rows: Rows) -> Tensor:
        return self.with_linear(self.student(rows), rows)

    def with_linear(self, scores: Tensor, rows: Rows) -> Tensor:
        if self.linear is None:
            return scores
        share = self._by_level(rows, self.linear_share, 0)
        return scores.lerp(self.linear_scores(rows), share)

    def _by_level(self, rows: Rows, own: float, position: int) -> Any:
        value: Any = own
        for level, pair in sorted(self.linked.items()):
            has_level = self.has_above(int(level) - 1, rows)
            value = torch.where(has_level, pair[position], value)
        return value

    def finish(self, scores: Tensor, rows: Rows) -> Tensor:
        if self.linked:
            scores = scores * self._by_level(rows, 1.0, 1)
        if (trend := rows.trend) is not None:
            if self.task.name == 'poisson':  # Growth goes on as a line.
                trend = trend.where(trend < 0, trend.abs().log1p())
            scores = scores + trend
        out = self.task.predict(torch.addcmul(self.offset, scores, self.scale))
        return out.clamp(min=0) if self.non_negative else out

    def forward(self, rows: Rows) -> Tensor:
        return self.finish(self.scores(rows), rows)

    def without_unit(self, rows: Rows) -> Tensor:
        return self.scores(rows) if self.task.is_numeric else self(rows)

    def logits(self, out: Tensor) -> Tensor:
        if self.task.name == 'multilabel':
            return out.logit(1e-7)
        return out if self.task.is_numeric else out.clamp(min=1e-30).log()

    def for_fine_tuning(self) -> 'SupervisedNetwork':
        if self.linear is not None:
            self.linear = torch.nn.Parameter(self.linear)
        for tokenizer in self.tokenizers:
            tokenizer.sparse = False
        return self.requires_grad_()

    def with_trend(self, rows: Rows, measured: Callable[[int], Matrix]) -> Rows:
        parts = [
            trend(measured(int(i))) * ~rows.missing[:, int(i), None]
            for i, trend in self.trends.items()
        ]
        return rows._replace(trend=torch.stack(parts).sum(0) if parts else None)

    def fit_trends(self, warm: Subgraph, generator: Generator) -> None:
        if self.linear is None:
            return
        weight = self.linear[:, 0]
        for i, (name, encoder) in enumerate(self.encoders.items()):
            if len(getattr(encoder.columns, 'measurements', ())) > 0:
                block = encoder.blocks['measurements']
                x = warm.inputs[name].sample(generator).to(self.device)
                x = to_dense(encoder.select(x, 'measurements'))
                trend = Trend.fit(block, weight[: block.out_width], x)
                self.trends[str(i)] = trend.to(self.device)
            weight = weight[encoder.out_width :]

    def linear_at(self, level: int) -> Tensor | None:
        if level == max(self.levels):
            return self.linear
        return getattr(self.fallbacks, str(level), None)

    def add_linear(self, level: int, weights: Tensor, columns: Tensor) -> None:
        """Adds to the weights of a level's linear model, for some outputs."""
        width = sum(encoder.out_width for encoder in self.encoders.values())
        if (linear := self.linear_at(level)) is None:
            linear = torch.zeros(width + 1, self.model.out_channels)
        weights, learned = weights.cpu(), linear[:, columns].any(0)
        if self.task.name == 'multiclass' and bool(learned.any()):
            # A softmax ignores a common term. This one keeps the absent classes
            # level with the other old ones.
            weights = weights - weights[:, learned].mean(1, keepdim=True)
        linear[: len(weights) - 1, columns] += weights[:-1]
        linear[-1, columns] += weights[-1]
        if level == max(self.levels):
            self.linear = linear
        else:
            self.fallbacks.register_buffer(str(level), linear)

    def set_edge_blend(self, blend: dict[str, Any], columns: Tensor) -> None:
        prior = torch.zeros(self.model.out_channels).index_copy(
            0, columns, blend['prior'].cpu()
        )
        self.edge_blend = blend | {'prior': prior}

    def extended(
        self, warm: Subgraph, source: list[int], generator: Generator
    ) -> 'SupervisedNetwork':
        """Returns a copy that also reads what is new in :obj:`warm`, and whose
        output i is the old output :obj:`source[i]`, or a new one at -1.
        """
        config, new = extended_config(self, warm, generator)
        old = list(self.encoders.values())
        for name, before, after, state in zip(
            self.encoders, old, new, config['tokenizers'], strict=True
        ):
            if 'hop_axes' in state:
                state['hop_axes'] = with_zero_rows(
                    state['hop_axes'], [before], [after]
                )
            if 'basis' not in state and after.out_width == state['width']:
                continue
            basis = state.get('basis', torch.eye(state['width']))
            if 'weight' in state:  # Which weight decay would wear away.
                basis = basis + state['gain'][:, None] * state['weight']
            state['basis'] = with_zero_rows(basis, [before], [after])
            state['weight'] = torch.zeros_like(state['basis'])
            state['gain'] = learning_gain(
                EncodedModality(warm.inputs[name], after, warm.device)
            )

        def by_output(x: Tensor) -> Tensor:
            return torch.cat([x, torch.zeros_like(x[:1])])[source]

        for key, weight in config['weights'].items():
            if '_head.2.' in key:  # The last layers.
                config['weights'][key] = by_output(weight)

        def widened(linear: Tensor) -> Tensor:
            linear = with_zero_rows(linear, old, new)
            return by_output(linear.t()).t().contiguous()

        if config['linear'] is not None:
            config['linear'] = widened(config['linear'])
        config['fallbacks'] = {
            k: widened(x) for k, x in config['fallbacks'].items()
        }
        config['arguments']['out_channels'] = len(source)
        return self.from_config(
            config | dict.fromkeys(('edge_blend', 'trends', 'linked'))
        )
