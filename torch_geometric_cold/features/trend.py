import torch
from torch import Tensor

from torch_geometric_cold.utils.buffers import Buffers

from .blocks import Measurements

#: A value more than this many training ranges beyond them is taken for a slip.
REACH = 4


class Trend(Buffers):
    """Continues a linear model's steady trends beyond the range of some
    measurements, where their bounded encoding ends.
    """

    @classmethod
    def fit(cls, block: Measurements, weight: Tensor, x: Tensor) -> 'Trend':
        """Takes the model's weight for each of the block's outputs, and some
        training rows. A column's slope is the lesser of those over each half of
        its range, or zero if their signs differ.
        """
        knots = block.knots.float()
        low, high = knots.amin((0, 2)), knots.amax((0, 2))
        points = torch.stack([low, (low + high) / 2, high]).double()
        effects = block(points + block.center) * weight
        effects = low.new_zeros(3, len(low)).index_add(1, block.source, effects)
        first, second = effects.diff(dim=0)
        rise = torch.stack([first, second, 0 * first]).median(0).values
        slope = (2 * rise / (high - low)).nan_to_num(0, 0, 0)
        count = x.size(1)  # Which leaves out a bag's length.
        low, high, center = low[:count], high[:count], block.center[:count]
        # The knots end before the tails, which the model has fitted already.
        x = (x - center).float()
        x = x.where(x.abs() <= (REACH + 1) * (high - low), low)
        return cls(
            center=center,
            low=low.minimum(x.amin(0)),
            high=high.maximum(x.amax(0)),
            reach=REACH * (high - low),
            slope=slope[:count, None],
        )

    def forward(self, x: Tensor) -> Tensor:
        """Returns what each row adds to the score, ``[N, 1]``."""
        x = (x - self.center).float()
        beyond = x - x.clamp(self.low, self.high)
        return beyond.where(beyond.abs() <= self.reach, 0.0) @ self.slope
