import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.ops import linear
from torch_geometric_cold.utils import move

from .init import empty, glorot

# Up to this many tokens, routing costs more than the experts that it skips.
FEW_TOKENS = 8
# The CPU compiles a kernel for each new shape, so keep the shapes few.
ROW_MULTIPLE = 16


class MixtureOfExperts(torch.nn.Module):
    r"""Projects each token by its :obj:`top_k` routed experts and a shared
    one, all two-layer MLPs under a layer norm. The gate also sees the token's
    position. Parameters are stacked, with the shared expert last.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_positions: int,
        num_experts: int,
        top_k: int,
    ) -> None:
        super().__init__()
        self.num_experts = num_experts
        self.top_k = min(top_k, num_experts)
        stack = num_experts + 1
        self.gate = empty(in_channels, num_experts)
        self.position_gate = empty(num_positions, num_experts)
        self.in_weight = empty(stack, in_channels, out_channels)
        self.in_bias = empty(stack, out_channels)
        self.out_weight = empty(stack, out_channels, out_channels)
        self.out_bias = empty(stack, out_channels)
        self.norm_weight = empty(stack, out_channels)
        self.norm_bias = empty(stack, out_channels)
        self.reset_parameters()

    def materialize(self, in_channels: int) -> None:
        """Completes a layer that was made with :obj:`in_channels=-1`."""
        stack, out_channels = self.in_bias.shape
        self.gate.materialize((in_channels, self.num_experts))
        self.in_weight.materialize((stack, in_channels, out_channels))
        for weight in (self.gate, self.in_weight):
            glorot(weight, None)

    def reset_parameters(self, generator: Generator | None = None) -> None:
        for weight in (
            self.gate,
            self.position_gate,
            self.in_weight,
            self.out_weight,
        ):
            glorot(weight, generator)
        for bias in (self.in_bias, self.out_bias, self.norm_bias):
            torch.nn.init.zeros_(bias)
        torch.nn.init.ones_(self.norm_weight)

    def forward(
        self, x: Tensor, position: Tensor, skip: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Takes tokens :obj:`[T, in_channels]` with their positions, and
        returns their projections and gate scores. The projections of tokens
        under :obj:`skip` are meaningless.
        """
        exact = torch.promote_types(self.gate.dtype, torch.float32)
        if self.num_experts == 0:
            score = self.gate[:1] + self.position_gate[:1]
            return self._run_one(x, 0), score.to(exact).expand(x.size(0), 0)
        with torch.autocast(x.device.type, enabled=False):
            score = torch.addmm(
                self.position_gate[position].to(exact),
                x.to(exact),
                self.gate.to(exact),
            ).softmax(1)
        weight, expert = score.topk(self.top_k)
        weight = F.pad(weight, (0, 1), value=1.0)
        expert = F.pad(expert, (0, 1), value=self.num_experts)

        # An exported graph needs shapes that do not depend on the values.
        if torch.compiler.is_exporting() or x.size(0) <= FEW_TOKENS:
            out = self._run_all(x, expert)
            return (out * weight.unsqueeze(2).to(out.dtype)).sum(1), score
        return self._run_chosen(x, expert, weight, skip), score

    def _run_one(self, x: Tensor, i: int) -> Tensor:
        out = F.gelu(linear(x, self.in_weight[i].t(), self.in_bias[i]))
        out = linear(out, self.out_weight[i].t(), self.out_bias[i])
        return F.layer_norm(
            out, out.shape[1:], self.norm_weight[i], self.norm_bias[i]
        )

    def _run_all(self, x: Tensor, expert: Tensor) -> Tensor:
        out = torch.baddbmm(
            self.in_bias.unsqueeze(1),
            x.expand(self.num_experts + 1, -1, -1),
            self.in_weight,
        )
        out = torch.baddbmm(
            self.out_bias.unsqueeze(1), F.gelu(out), self.out_weight
        ).transpose(0, 1)
        out = out.gather(1, expert.unsqueeze(2).expand(-1, -1, out.size(2)))
        return torch.addcmul(
            self.norm_bias[expert],
            self.norm_weight[expert],
            F.layer_norm(out, out.shape[2:]),
        )

    @torch.compiler.disable
    def _run_chosen(
        self, x: Tensor, expert: Tensor, weight: Tensor, skip: Tensor | None
    ) -> Tensor:
        stack, width = self.out_bias.shape
        if skip is not None:
            expert = expert.masked_fill(skip.unsqueeze(1), stack)
        queue, order = expert.flatten().sort(stable=True)
        ends = torch.searchsorted(
            queue, torch.arange(1, stack + 1, device=x.device)
        )
        # The one point at which the host waits for the device.
        *groups, _ = (order // expert.size(1)).tensor_split(ends.tolist())
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))

        # An idle expert runs on no rows, and so still gets a gradient.
        outs, offsets, start = [], [], 0
        for rows, w1, b1, w2, b2, gain, shift in zip(
            groups,
            self.in_weight,
            self.in_bias,
            self.out_weight,
            self.out_bias,
            self.norm_weight,
            self.norm_bias,
            strict=True,
        ):
            padding = -len(rows) % ROW_MULTIPLE
            out = x.index_select(0, F.pad(rows, (0, padding)))
            out = linear(F.gelu(linear(out, w1.t(), b1)), w2.t(), b2)
            outs.append(F.layer_norm(out, (width,), gain, shift))
            offsets.append(start)
            start += padding

        # Where each choice's row has ended up. Skipped ones read zeros.
        place = move(torch.tensor([*offsets, start], device='cpu'), x.device)[
            queue
        ]
        place += torch.arange(len(place), device=x.device)
        out = torch.cat([*outs, outs[0].new_zeros(1, width)])
        place = place.clamp_(max=len(out) - 1).scatter(0, order, place)
        dtype = out.dtype
        if out.is_cuda:  # Where bfloat16 weights get no gradient.
            out = out.to(weight.dtype)
        return F.embedding_bag(
            place.view_as(expert),
            out,
            mode='sum',
            per_sample_weights=weight.to(out.dtype),
        ).to(dtype)

    def balance_loss(self, score: Tensor) -> Tensor:
        r"""Returns :math:`\sum_m P_m f_m`, for the mean gate score
        :math:`P_m` and the share :math:`f_m` of tokens sent to expert
        :math:`m`.
        """
        chosen = torch.zeros_like(score).scatter_(
            1, score.topk(self.top_k).indices, 1.0
        )
        return (score.mean(0) * chosen.mean(0)).sum()
