import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from torch_geometric_cold.data.arrays import as_tensor, to_numpy, to_scipy
from torch_geometric_cold.ops import (
    BlockMatrix,
    Matrix,
    SparseMatrix,
    as_matrix,
    map_values,
    stored_values,
    to_dense,
)
from torch_geometric_cold.utils.buffers import Buffers

from .blocks import BINS, FLAG, Bag, Embedding, Measurements, zero_nan
from .profile import MANY, guess_columns, sorted_columns, typed_columns

#: A bag's length weighs this much beside its words: enough to be learned from,
#: too little to shape the clusters.
LENGTH_WEIGHT = 0.01
#: Enough for each hour of the day to have a knot of its own.
CALENDAR_BINS = 23
_KINDS = {'measurements': Measurements, 'embedding': Embedding, 'bag': Bag}


class FeatureEncoder(torch.nn.Module):
    """Turns one feature matrix into rows of about unit length, column by
    column. A table says what its columns hold. For a bare matrix that is told
    from the values, and never from the layout or the unit.

    - A *measurement* gets a bounded score and piecewise-linear quantile bins.
    - An *embedding*, 32 or more dense columns of one kind, is standardised.
    - A *bag*, 32 or more sparse columns, gets TF-IDF weights and stays sparse.
      Its length becomes one more measurement.

    A NaN cell is a missing value, and a constant column is dropped. Make one
    with :meth:`fit`.
    """

    def __init__(
        self,
        width: int,
        columns: dict[str, Any],
        blocks: dict[str, Any],
        zero_is_absent: bool = False,
    ) -> None:
        super().__init__()
        self.width = width
        self.zero_is_absent = zero_is_absent
        self.columns = Buffers(**columns)
        self.blocks: Any = torch.nn.ModuleDict(blocks)
        self._indexed: dict[tuple[str, torch.device], Any] = {}

    @classmethod
    def fit(
        cls,
        x: Any,
        bins: int = BINS,
        max_words: int | None = None,
        roles: Sequence[str] | None = None,
    ) -> 'FeatureEncoder':
        """Learns from training rows. Leave cold nodes out of them.

        Args:
            x: A dense or sparse matrix ``[N, d]``.
            bins: The most quantile bins for a measurement.
            max_words: Keeps only this many of the commonest sparse columns.
            roles: What the first columns hold, if that is known: an
                ``'amount'``, a ``'calendar'`` field or a part of a
                ``'vector'``. The other columns are then tokens.
        """
        width = x.shape[1]
        x, ids = _occupied(x)
        filled = x[np.diff(x.indptr) > 0]
        if filled.shape[0] == 0:
            return cls._constant(width)
        role = np.array([*(roles or []), 'token'])
        role = role[ids.clip(max=len(role) - 1)]
        if roles is not None:
            found = typed_columns(x, role)
        elif not any(map(len, found := guess_columns(filled))):
            found = guess_columns(x)  # A lone flag varies only by its zeros.
        kept = _commonest(x, found.words, max_words)
        found = found._replace(
            words=found.words[kept], origins=found.origins[kept]
        )
        if len(found.embedding) > 0:  # Where zeros can only mean "absent".
            x = filled

        words = _less_origins(x[:, found.words], found.origins)
        # Each block's variance, counted in measurements.
        bag = min(FLAG**2 * words.nnz / x.shape[0], MANY)
        embedding = min(len(found.embedding), MANY)
        measured = min(len(found.measurements), MANY)
        total = bag + embedding + measured
        if total == 0:
            return cls._constant(width)

        blocks: dict[str, Any] = {}
        rows = sorted_columns(x, found.measurements)
        weight = np.full(len(rows), measured / max(len(rows), 1) / total)
        columns = {'measurements': ids[found.measurements]}
        if bag:
            blocks['bag'] = Bag.fit(
                words, found.origins, math.sqrt(bag / total)
            )
            columns['bag'] = ids[found.words]
            length = blocks['bag'](as_matrix(as_tensor(words, 'x')))[1].numpy()
            place = np.linspace(0, len(length) - 1, rows.shape[1]).astype(int)
            rows = np.vstack([rows, np.sort(length)[place]])
            weight = np.r_[weight, LENGTH_WEIGHT * bag / total]
        if embedding:
            blocks['embedding'] = Embedding.fit(
                sorted_columns(x, found.embedding), embedding / total
            )
            columns['embedding'] = ids[found.embedding]
        if len(rows) > 0:
            sizes = np.full(len(rows), bins)
            sizes[np.flatnonzero(role[found.measurements] == 'calendar')] = (
                CALENDAR_BINS
            )
            blocks['measurements'] = Measurements.fit(rows, weight, sizes)
        else:
            del columns['measurements']

        # A row of a few measurements may well be zero; a one-hot row may not.
        never_zero = x.shape[0] == filled.shape[0]
        wide = sum(map(len, columns.values())) >= 4 or bool((x.data == 1).all())
        # A table's empty cells are NaN, so its zeros are values.
        wide &= roles is None or len(roles) < width or 'vector' in roles
        blocks = {kind: blocks[kind] for kind in _KINDS if kind in blocks}
        return cls(width, columns, blocks, never_zero and wide)

    @classmethod
    def linear(cls, scale: Tensor, power: int) -> 'FeatureEncoder':
        """Takes every column as a word with a fixed weight."""
        bag = Bag(
            power,
            log=False,
            origin=torch.zeros_like(scale),
            unit=torch.ones_like(scale),
            rarity=scale,
            gain=1.0,
        )
        return cls(len(scale), {'bag': torch.arange(len(scale))}, {'bag': bag})

    @classmethod
    def _constant(cls, width: int) -> 'FeatureEncoder':
        zero = Embedding(shift=[0.0], scale=[0.0], bound=0.0)
        return cls(width, {'embedding': [0]}, {'embedding': zero})

    def extended(
        self, x: Matrix, max_words: int | None = None
    ) -> 'FeatureEncoder':
        """Returns an encoder that also reads what is new in :obj:`x`: values
        beyond a measurement's range, and as words the columns that were
        constant. In each block their outputs follow the present ones.
        """
        config = self.config()
        if 'measurements' in self.blocks:
            values = self.select(x.to(self.device), 'measurements')
            rows = np.sort(to_numpy(values).T.astype(float))
            block = self.blocks['measurements'].extended(rows)
            config['blocks']['measurements'] = block.tensors()
        rows, ids = _occupied(x)
        rows = _less_origins(rows, np.zeros(0))
        varies = (rows.max(0).toarray() > rows.min(0).toarray()).ravel()
        new = np.flatnonzero(varies & ~np.isin(ids, self.used_columns.cpu()))
        new = new[_commonest(rows, new, max_words)]
        if len(new) > 0:
            added = Bag.fit(rows[:, new], np.zeros(len(new)), 1.0).tensors()
            old = config['blocks'].get('bag')
            columns = torch.from_numpy(ids[new])
            if old is not None:
                columns = torch.cat([config['columns']['bag'], columns])
                added = old | {
                    key: torch.cat([old[key], added[key]])
                    for key in ('origin', 'unit', 'rarity')
                }
            config['blocks']['bag'], config['columns']['bag'] = added, columns
        return self.from_config(config)

    def config(self) -> dict[str, Any]:
        """Returns the state as plain containers and CPU tensors."""
        blocks = {kind: block.tensors() for kind, block in self.blocks.items()}
        if 'bag' in blocks:
            bag = self.blocks['bag']
            blocks['bag'] |= {'power': bag.power, 'log': bag.log}
        return {
            'width': self.width,
            'columns': self.columns.tensors(),
            'blocks': blocks,
            'zero_is_absent': self.zero_is_absent,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> 'FeatureEncoder':
        """Rebuilds an encoder from its :meth:`config`."""
        blocks = {
            kind: _KINDS[kind](**state)
            for kind, state in config['blocks'].items()
        }
        return cls(
            config['width'], config['columns'], blocks, config['zero_is_absent']
        )

    @property
    def out_width(self) -> int:
        """The width of an encoded row."""
        return sum(block.out_width for block in self.blocks.values())

    @property
    def dense_width(self) -> int:
        return sum(
            b.out_width for kind, b in self.blocks.items() if kind != 'bag'
        )

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    @property
    def used_columns(self) -> Tensor:
        return torch.cat(list(self.columns.buffers())).sort().values

    @property
    def is_constant(self) -> bool:
        blocks = self.blocks
        return 'embedding' in blocks and not bool(
            blocks['embedding'].scale.any()
        )

    @property
    def is_bag(self) -> bool:
        """Whether most of the columns that it reads are sparse."""
        sizes = {kind: len(ids) for kind, ids in self.columns.named_buffers()}
        return 2 * sizes.get('bag', 0) > sum(sizes.values())

    @property
    def is_text(self) -> bool:
        """Whether its words make up nearly all of a row's length."""
        return 'bag' in self.blocks and float(self.blocks['bag'].gain) > 0.9

    def forward(self, x: Any) -> Tensor:
        """Encodes rows ``[N, d]`` as ``[N, out_width]``, sparse if :obj:`x`
        is. Absent rows become zeros.
        """
        x = as_matrix(as_tensor(x, 'x'))
        if len(x.shape) != 2 or x.shape[1] != self.width:
            raise ValueError(
                f"'x' must have shape [nodes, {self.width}] (got "
                f"{list(x.shape)})"
            )
        _refuse_infinity(stored_values(x))
        dtype = torch.promote_types(stored_values(x).dtype, torch.float32)
        rows, absent = self.encode(map_values(x, lambda value: value.to(dtype)))
        rows = rows.scale_rows(~absent)
        return rows.to_dense() if isinstance(x, Tensor) else rows.to_sparse()

    def encode(
        self, x: Matrix, find_absent: bool = True
    ) -> tuple[BlockMatrix, Any]:
        """Returns the blocks, and which rows are absent: those that are all
        NaN and, if no training row was, all zeros.
        """
        raw = {kind: self.select(x, kind) for kind in self.blocks}
        absent = self._absent(list(raw.values())) if find_absent else None
        out: dict[str, Any] = {}
        if 'bag' in raw:
            out['bag'], length = self.blocks['bag'](raw['bag'])
        if 'embedding' in raw:
            out['embedding'] = self.blocks['embedding'](raw['embedding'])
        if 'measurements' in raw:
            block, values = (
                self.blocks['measurements'],
                to_dense(raw['measurements']),
            )
            if values.size(1) < len(block.center):
                values = torch.cat([values, length.unsqueeze(1)], dim=1)
            out['measurements'] = block(values)
        return BlockMatrix([out[kind] for kind in self.blocks]), absent

    @property
    def part_widths(self) -> list[int]:
        """Of the blocks, with the measurements' scores apart from the bins."""
        widths = [block.out_width for block in self.blocks.values()]
        if 'measurements' in self.blocks:
            scores = len(self.blocks['measurements'].center)
            widths[:1] = filter(None, [scores, widths[0] - scores])
        return widths

    def split(self, x: BlockMatrix) -> list[Matrix]:
        """Returns encoded rows in the parts of :obj:`part_widths`."""
        first, *rest = x.blocks
        if 'measurements' not in self.blocks:
            return [first, *rest]
        widths = self.part_widths[: len(self.part_widths) - len(rest)]
        return [*to_dense(first).split(widths, dim=1), *rest]

    def select(self, x: Matrix, kind: str) -> Matrix:
        """Returns the raw columns that one block reads."""
        columns = getattr(self.columns, kind)
        locate, everything, shifted = self.index(kind)
        if not everything:
            x = (
                x.index_select(1, columns)
                if isinstance(x, Tensor)
                else x.select_columns(locate(x.col), len(columns))
            )
        if kind != 'bag':
            return to_dense(x)
        if shifted:
            x = to_dense(x).float() - self.blocks['bag'].origin
        dense = isinstance(x, Tensor) and not torch.compiler.is_exporting()
        return SparseMatrix.from_tensor(x) if dense else x  # type: ignore[arg-type]

    def index(self, kind: str) -> tuple['ColumnLocator', bool, bool]:
        """What :meth:`select` needs, worked out once for each device."""
        columns = getattr(self.columns, kind)
        if (kind, columns.device) not in self._indexed:
            self._indexed[kind, columns.device] = (
                ColumnLocator(columns, self.width),
                len(columns) == self.width and bool((columns.diff() > 0).all()),
                kind == 'bag' and bool(self.blocks['bag'].origin.any()),
            )
        return self._indexed[kind, columns.device]

    def _absent(self, parts: list[Matrix]) -> Tensor:
        masks = []
        for x in parts:
            if x.shape[1] == 0:
                continue
            value = stored_values(x)
            if isinstance(x, Tensor) and self.zero_is_absent:
                masks.append(zero_nan(x.abs()).amax(1) == 0)
                continue
            telling = value.abs() > 0 if self.zero_is_absent else value == value
            if isinstance(x, Tensor):
                masks.append(~telling.any(1))
            elif self.zero_is_absent:
                masks.append(x.sum_rows(telling.float()) == 0)
            else:
                masks.append(x.sum_rows((~telling).float()) == x.width)
        return torch.stack(masks).all(0)

    def __repr__(self) -> str:
        sizes = {kind: len(getattr(self.columns, kind)) for kind in self.blocks}
        parts = (f'{kind}={size}' for kind, size in sizes.items() if size)
        return f"{type(self).__name__}({self.width}, {', '.join(parts)})"


class ColumnLocator:
    """Finds where column ids stand among the chosen ones, or -1."""

    def __init__(self, chosen: Tensor, width: int) -> None:
        self.sorted, self.order = chosen.sort()
        self.table = None
        if width <= 2**22:  # Hashed ids are far wider.
            self.table = chosen.new_full((width,), -1)
            self.table[chosen] = torch.arange(len(chosen), device=chosen.device)

    def __call__(self, ids: Tensor) -> Tensor:
        if len(self.order) == 0:
            return torch.full_like(ids, -1)
        if self.table is not None:
            return self.table.index_select(0, ids)
        place = torch.searchsorted(self.sorted, ids).clamp_(
            max=len(self.order) - 1
        )
        return self.order[place].masked_fill_(self.sorted[place] != ids, -1)


def _occupied(x: Any) -> tuple[sp.csr_array, np.ndarray]:
    """Returns the columns that hold a value, and their ids, in time that does
    not grow with the empty ones.
    """
    x = to_scipy(x if isinstance(x, SparseMatrix) else as_tensor(x, 'x'))
    _refuse_infinity(torch.from_numpy(x.data))
    x.eliminate_zeros()
    if x.shape[1] <= x.nnz:
        return x, np.arange(x.shape[1])
    ids, columns = np.unique(x.indices, return_inverse=True)
    shape = x.shape[0], len(ids)
    return sp.csr_array((x.data, columns, x.indptr), shape), ids.astype(int)


def _commonest(
    x: sp.csr_array, columns: np.ndarray, size: int | None
) -> np.ndarray:
    count = np.bincount(x.indices, minlength=x.shape[1])[columns]
    return np.sort(np.argsort(-count, kind='stable')[:size])


def _less_origins(x: sp.csr_array, origins: np.ndarray) -> sp.csr_array:
    x = sp.csr_array(x.toarray() - origins) if origins.any() else x.copy()
    np.nan_to_num(x.data, copy=False)
    x.eliminate_zeros()
    return x


def _refuse_infinity(values: Tensor) -> None:
    if bool(values.isinf().any()):
        raise ValueError("'x' holds inf. Write NaN for a missing value")
