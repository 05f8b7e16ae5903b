import torch
from torch import Tensor

from torch_geometric_cold.utils.buffers import Buffers

from .blocks import Measurements

#: A value more than this many training ranges beyond them is taken for a slip.
REACH = 2


class Trend(Buffers):
    """Continues a linear model's steady trends beyond the range of some
    measurements, where their bounded encoding ends.
    """

    @classmethod
    def fit(cls, block: Measurements, weight: Tensor) -> 'Trend':
        """Takes the model's weight for each of the block's outputs. A column's
        slope is the lesser of those over each half of its range, or zero if
        their signs differ.
        """
        knots = block.knots.float()
        low, high = knots.amin((0, 2)), knots.amax((0, 2))
        points = torch.stack([low, (low + high) / 2, high]).double()
        effects = block(points + block.center) * weight
        effects = low.new_zeros(3, len(low)).index_add(1, block.source, effects)
        first, second = effects.diff(dim=0)
        rise = torch.stack([first, second, 0 * first]).median(0).values
        slope = (2 * rise / (high - low)).nan_to_num(0, 0, 0)
        return cls(center=block.center, low=low, high=high, slope=slope)

    def forward(self, x: Tensor) -> Tensor:
        """Returns what each row adds to the score, ``[N, 1]``."""
        count = x.size(1)  # Which leaves out a bag's length.
        low, high = self.low[:count], self.high[:count]
        x = (x - self.center[:count]).float()
        beyond = x - x.clamp(low, high)
        beyond = beyond.where(beyond.abs() <= REACH * (high - low), 0.0)
        return beyond @ self.slope[:count, None]
