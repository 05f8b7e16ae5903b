"""The encoder's three kinds of block. Each reads some columns of a matrix."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.ops import Matrix, SparseMatrix, map_values
from torch_geometric_cold.utils.buffers import Buffers

from .profile import fit_knots, quantiles

#: A flag's step, where a measurement has unit variance. A one-hot category then
#: weighs as much as two measurements, however many values it has.
FLAG = math.sqrt(2)
#: The most quantile bins that a fit gives a measurement by default.
BINS = 8
#: More columns than this get no bins, which would triple a fit's time. They are
#: most often an embedding's, and gain nothing.
MAX_BINNED = 256
#: The share of a measurement's variance that goes to its bins.
BIN_SHARE = 0.5
#: Standard scores are clipped here.
CLIP = 5.0


class Measurements(Buffers):
    """Gives each column a bounded score and, unless there are very many,
    piecewise-linear quantile bins (Gorishniy et al. 2022) and a flag for an
    empty cell.
    """

    @classmethod
    def fit(
        cls, rows: np.ndarray, weight: np.ndarray, sizes: np.ndarray
    ) -> 'Measurements':
        """Takes each column as a sorted row, the variance that it gets, and its
        most bins.
        """
        count, bins = len(rows), sizes.max()
        # Taken off in the input's own precision, so a large offset is harmless.
        center = np.nan_to_num(quantiles(rows, [0.5])[0]).astype(np.float32)
        start, slope, rise = np.zeros((3, count, bins))
        mean, detail = np.zeros((2, count, bins + 1))
        for i, row in enumerate(rows):
            values = row[~np.isnan(row)].astype(float) - center[i]
            mean[i, -1] = 1 - len(values) / len(row)
            detail[i, -1] = FLAG / 2 * (mean[i, -1] > 0)
            if len(values) == 0:
                continue
            knots, levels = fit_knots(values, sizes[i])
            if (used := len(knots) - 1) == 0:
                continue
            start[i, :used], slope[i, :used] = knots[:-1], 1 / np.diff(knots)
            ramps = ((values[:, None] - start[i]) * slope[i]).clip(0, 1)
            mean[i, :-1] = ramps.mean(0)
            steps = np.diff(levels) / (levels[-1] - levels[0])
            spread = (ramps[:, :used] @ steps).std()
            rise[i, :used] = steps * min(1 / spread, FLAG * used)
            if used > 1 and count <= MAX_BINNED:
                rise[i] *= math.sqrt(1 - BIN_SHARE)
                detail[i, :used] = min(
                    math.sqrt(BIN_SHARE / ramps.var(0).sum()), FLAG
                )
        gain = np.sqrt(weight)[:, None]
        kept = np.flatnonzero(detail * (count <= MAX_BINNED))
        return cls(
            center=center,
            start=start,
            slope=slope,
            mean=mean,
            rise=rise * gain,
            kept=kept,
            detail=(detail * gain).ravel()[kept],
        )

    @property
    def out_width(self) -> int:
        return len(self.center) + len(self.kept)

    @property
    def source(self) -> Tensor:
        """The column behind each output."""
        columns = torch.arange(len(self.center), device=self.center.device)
        return torch.cat([columns, self.kept // self.mean.size(1)])

    @property
    def knots(self) -> Tensor:
        """Both ends of each bin less the centre, with zeros for unused bins."""
        width = torch.where(self.slope == 0, 0.0, 1 / self.slope.double())
        return torch.stack([self.start.double(), self.start + width])

    @property
    def needs_float64(self) -> bool:
        """Whether rounding the training values to float32 would show in their
        bins, as with timestamps that lie close together.
        """
        knots = self.knots + self.center[:, None]
        return bool((((knots.float() - knots) * self.slope).abs() > 1e-4).any())

    def extended(self, rows: np.ndarray) -> 'Measurements':
        """Takes columns as sorted rows, and returns a copy that also has each
        bin of a fresh fit which reaches beyond its own, or is far narrower.
        Those are twice as fine as usual, since they have no score beside them.
        """
        old, (count, size) = Measurements(**self.tensors()), self.start.shape
        empty = np.full((count - len(rows), rows.shape[1]), np.nan)  # Lengths.
        fresh = self.fit(
            np.r_[rows, empty], np.ones(count), np.full(count, 2 * BINS)
        )
        low, high = fresh.knots + (fresh.center.double() - old.center)[:, None]
        inner = torch.stack([low.lerp(high, 0.1), low.lerp(high, 0.9)])
        ramps = (inner[..., None] - old.start[:, None]) * old.slope[:, None]
        fine = 8 * old.slope[:, None].abs() >= fresh.slope[..., None]
        new = ~((ramps >= 0) & (ramps <= 1) & fine).any(3).all(0)
        # Ramps rise away from the centre, and from where the old range ends.
        least = old.knots.amin((0, 2))[:, None]
        most = old.knots.amax((0, 2))[:, None]
        low = torch.where((low < most) & (most < inner[1]), most, low)
        high = torch.where((inner[0] < least) & (least < high), least, high)
        start, end = low.where(low >= 0, high), high.where(low >= 0, low)
        start, slope = (
            x.where(new & (fresh.slope > 0), 0)[:, new.any(0)]
            for x in (start, 1 / (end - start))
        )
        (column, place), extra = slope.nonzero().t(), slope.size(1)
        # `kept` counts through each column's bins and then its empty flag.
        kept = old.kept + (old.kept + 1) // (size + 1) * extra
        height = float(old.rise.sum(1).max()) / 2
        return Measurements(
            center=old.center,
            start=torch.cat([old.start, start], dim=1),
            slope=torch.cat([old.slope, slope], dim=1),
            mean=np.insert(old.mean.numpy(), [size] * extra, 0, axis=1),
            rise=F.pad(old.rise, (0, extra)),
            kept=torch.cat([kept, column * (size + extra + 1) + size + place]),
            detail=F.pad(old.detail, (0, len(place)), value=height),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.center).float().unsqueeze(2)
        empty = x.isnan()
        ramps = ((x.clamp(-1e37, 1e37) - self.start) * self.slope).clamp(0, 1)
        ramps = (ramps - self.mean[:, :-1]).masked_fill(empty, 0.0)
        both = torch.cat([ramps, empty.float() - self.mean[:, -1:]], dim=2)
        details = both.flatten(1).index_select(1, self.kept) * self.detail
        return torch.cat([(ramps * self.rise).sum(2), details], dim=1)


class Embedding(Buffers):
    """Standardises many columns of one kind, and clips their outliers."""

    @classmethod
    def fit(cls, rows: np.ndarray, weight: float) -> 'Embedding':
        """Takes each column as a sorted row, and their total variance."""
        low, high = quantiles(rows, [0.02, 0.98])
        reach = high - low
        bounded = rows.clip((low - reach)[:, None], (high + reach)[:, None])
        gain = math.sqrt(weight / len(rows))
        return cls(
            shift=np.nanmean(bounded, 1),
            scale=gain / np.nanstd(bounded, 1),
            bound=CLIP * gain,
        )

    @property
    def out_width(self) -> int:
        return len(self.shift)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.shift).float().mul_(self.scale)
        return zero_nan(x.clamp_(-self.bound, self.bound))


class Bag(Buffers):
    """TF-IDF on sparse columns, with logarithmic counts in each column's own
    unit. Rows get the :obj:`power` norm :obj:`gain`, or keep theirs at power 0.
    """

    def __init__(
        self, power: int = 2, log: bool = True, **tensors: Any
    ) -> None:
        super().__init__(**tensors)
        self.power, self.log = power, log

    @classmethod
    def fit(cls, x: sp.csr_array, origins: np.ndarray, gain: float) -> 'Bag':
        """Takes the columns less their origins, with no stored zero or NaN."""
        count = np.bincount(x.indices, minlength=x.shape[1])
        logs = np.bincount(x.indices, np.log(np.abs(x.data)), x.shape[1])
        return cls(
            origin=origins,
            unit=np.exp(-logs / np.maximum(count, 1)),
            rarity=1 + np.log((1 + x.shape[0]) / (1 + count)),
            gain=gain,
        )

    @property
    def out_width(self) -> int:
        return len(self.rarity)

    def forward(self, x: Matrix) -> tuple[Matrix, Tensor]:
        """Returns the rows, and the length that each had."""
        unit, rarity = self.unit, self.rarity
        if isinstance(x, SparseMatrix):
            unit, rarity = (w.index_select(0, x.col) for w in (unit, rarity))

        def weigh(value: Tensor) -> Tensor:
            value = (value * unit).float()
            if self.log:
                value = value.abs().clamp(max=1e30).log1p() * value.sign()
            return zero_nan(value * rarity)

        x = map_values(x, weigh)
        power = self.power or 2
        if isinstance(x, Tensor):
            length = torch.linalg.vector_norm(x, power, dim=1)
            return (
                self.gain * F.normalize(x, power) if self.power else x
            ), length
        length = x.sum_rows(x.value.abs() ** power) ** (1 / power)
        if self.power:
            x = x.scale_rows(self.gain / length.clamp(min=1e-12))
        return x, length


def zero_nan(x: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # Where `nan_to_num` takes six passes.
        return x.masked_fill(x.isnan(), 0.0)
    return x.nan_to_num_(0.0, math.inf, -math.inf)
