import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.ops import (
    Matrix,
    SparseMatrix,
    count_nonzero,
    to_dense,
)
from torch_geometric_cold.utils import dropout

#: Features with fewer non-zero entries than this are a bag of words.
BAG_DENSITY = 0.2


class FeatureEncoder(torch.nn.Module):
    """Brings one modality to rows of about unit length, whatever its units.

    Args:
        width: The modality's width.
        kind: ``'dense'`` standardises the columns. ``'bag'`` weighs them by
            rarity and normalises the rows, so that zeros stay zeros.
            ``'sum'`` makes each row sum to one.
        out_width: Projects on a :obj:`basis` of this many columns.
    """

    shift: Tensor
    scale: Tensor
    basis: Tensor | None

    def __init__(
        self, width: int, kind: str, out_width: int | None = None
    ) -> None:
        super().__init__()
        self.width = width
        self.kind = kind
        self.out_width = out_width or width
        self.register_buffer('shift', torch.zeros(width))
        self.register_buffer('scale', torch.ones(width))
        self.register_buffer(
            'basis', torch.zeros(width, out_width) if out_width else None
        )

    @classmethod
    def fit(cls, x: Matrix) -> 'FeatureEncoder':
        """Learns from rows, all present. The values choose the kind, so a
        matrix gives the same result in any layout.
        """
        height, width = x.shape
        if count_nonzero(x) >= BAG_DENSITY * height * width:
            scaler = cls(width, 'dense').to(x.device)
            std, mean = torch.std_mean(to_dense(x).double(), 0, correction=0)
            # What varies by rounding alone must not be blown up.
            varies = std > 1e-6 * torch.maximum(mean.abs(), std.median())
            if bool(std.any()) and not bool(varies.any()):
                raise ValueError(
                    "The features vary by less than a millionth of their "
                    "size, which float32 loses. Subtract their mean"
                )
            scaler.shift.copy_(mean)
            scaler.scale.copy_(
                torch.where(varies, 1 / (std * varies.sum().sqrt()), 0.0)
            )
            return scaler

        scaler = cls(width, 'bag').to(x.device)
        x = SparseMatrix.from_tensor(x) if isinstance(x, Tensor) else x
        count = torch.bincount(x.col[x.value != 0], minlength=width)
        energy = scaler.shift.double().index_add(
            0, x.col, x.value.double().square()
        )
        rarity = 1 + ((1 + height) / (1 + count)).log()
        scaler.scale.copy_(
            torch.where(count > 0, rarity * (count / energy).sqrt(), 0.0)
        )
        return scaler

    def project_on(self, basis: Tensor) -> None:
        self.basis, self.out_width = basis, basis.size(1)

    def forward(
        self,
        x: Matrix,
        missing: Tensor,
        p: float = 0.0,
        generator: Generator | None = None,
    ) -> Matrix:
        """Scales rows under dropout :obj:`p`. Missing ones become zeros."""
        present = ~missing
        # Rounding settles ties between experts, so a bag has one arithmetic.
        if (
            self.kind != 'dense'
            and isinstance(x, Tensor)
            and not torch.compiler.is_exporting()
        ):
            x = SparseMatrix.from_tensor(x)
        x = self.linear(x, present, p, generator)
        if isinstance(x, Tensor):
            return self.normalize(x * present.unsqueeze(1))
        power = self._power
        norm = torch.segment_reduce(
            x.value.abs() ** power, 'sum', offsets=x.ptr, unsafe=True
        ) ** (1 / power)
        return x.scale_rows(present / norm.clamp(min=1e-12))

    def linear(
        self,
        x: Matrix,
        mass: Tensor,
        p: float = 0.0,
        generator: Generator | None = None,
    ) -> Matrix:
        """The part that commutes with propagation. Each row is a sum of
        features, whose weights add up to its :obj:`mass`.
        """
        if isinstance(x, SparseMatrix) and self.kind != 'dense':
            value = x.value.float() * self.scale.index_select(0, x.col)
            x = x.with_value(dropout(value, p, generator))
        else:
            x = to_dense(x).float()
            if self.kind == 'dense':
                x = x - mass.unsqueeze(-1).float() * self.shift
            x = dropout(x * self.scale, p, generator)
        return x if self.basis is None else x @ self.basis

    def normalize(self, x: Tensor) -> Tensor:
        return x if self.kind == 'dense' else F.normalize(x, self._power, -1)

    @property
    def _power(self) -> int:
        return 1 if self.kind == 'sum' else 2

    def arguments(self) -> list[int | str | None]:
        return [
            self.width,
            self.kind,
            None if self.basis is None else self.out_width,
        ]
