"""Decides how to encode each column of a matrix."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

#: From this many columns on, a group is one bag or one embedding. No group
#: weighs more than this many measurements, so that none hides another.
MANY = 32
#: A column that is non-zero on more rows than this is no word.
WORD_DENSITY = 0.8
#: Nor are columns that are this full on average, such as a ReLU's outputs.
BAG_DENSITY = 0.3
#: The ratio of the central 98% to the central 50% is 3.4 for a normal column.
#: Above the first value a measurement is ranked, and above the second a column
#: leaves an embedding.
SKEWED, HEAVY_TAILED = 6.0, 12.0
#: A column whose size is this far from an embedding's is not part of it.
FOREIGN = 8.0
#: The share of each tail that is clipped, so that outliers cost nothing.
TAIL = 0.005


class Columns(NamedTuple):
    """The columns of each block. Constant ones are in none."""

    measurements: np.ndarray
    embedding: np.ndarray
    words: np.ndarray
    #: For each word, the value that stands for "absent".
    origins: np.ndarray


def sorted_columns(x: sp.csr_array, columns: np.ndarray) -> np.ndarray:
    """Returns a sample of each column as a sorted row, NaN last."""
    size = min(x.shape[0], max(2**22 // max(len(columns), 1), 2000), 30_000)
    rows = np.random.default_rng(0).choice(x.shape[0], size, replace=False)
    return np.sort(x[np.sort(rows)][:, columns].toarray().T.copy())


def quantiles(rows: np.ndarray, levels: list[float]) -> np.ndarray:
    """Of each sorted row's values that are not NaN, as [levels, rows]."""
    last = np.maximum((~np.isnan(rows)).sum(1) - 1, 0)
    place = np.rint(np.outer(last, levels)).astype(int)
    return np.take_along_axis(rows, place, 1).T.astype(float)


def typed_columns(x: sp.csr_array, role: np.ndarray) -> Columns:
    """Takes a matrix with no stored zero, and each column's role. Sizes alone
    are left to decide: a few tokens are flags, a short vector is a few amounts,
    and many amounts that are mostly zero are a bag.
    """
    count, density = _density(x)
    rare = (role == 'amount') & (count > 0) & (density <= BAG_DENSITY)
    words = (role == 'token') & (count > 0) | rare & (rare.sum() >= MANY)
    words &= words.sum() >= MANY
    dense = np.flatnonzero((count > 0) & ~words)
    dense = dense[_varies(sorted_columns(x, dense))]
    vector = role[dense] == 'vector'
    vector &= vector.sum() >= MANY
    return Columns(
        dense[~vector],
        dense[vector],
        np.flatnonzero(words),
        np.zeros(words.sum()),
    )


def guess_columns(x: sp.csr_array) -> Columns:
    """Takes a matrix with no stored zero."""
    count, density = _density(x)
    sparse = (count > 0) & (density <= WORD_DENSITY)
    words = np.flatnonzero(sparse)
    if len(words) < MANY or density[words].mean() > BAG_DENSITY:
        sparse[:] = False
    else:  # A few amounts among flags are measurements that are often zero.
        graded = sparse & _is_graded(x)
        if graded.sum() <= MANY:
            sparse &= ~(graded & (density >= 0.02))
    words, dense = np.flatnonzero(sparse), np.flatnonzero((count > 0) & ~sparse)

    rows = sorted_columns(x, dense)
    if len(words) > 0:  # A bag keeps its commonest words.
        common = _are_like_words(rows, x.data[sparse[x.indices]]) & (
            density[dense] > WORD_DENSITY
        )
        words, dense, rows = (
            np.union1d(words, dense[common]),
            dense[~common],
            rows[~common],
        )
    low, lower, median, upper, high = quantiles(
        rows, [0.01, 0.25, 0.5, 0.75, 0.99]
    )
    varies = _varies(rows)

    # A bag that its owner has shifted or standardised is still a bag.
    shifted = varies & ((rows == median[:, None]).mean(1) >= 1 - BAG_DENSITY)
    shifted &= median != 0
    shifted &= shifted.sum() >= max(MANY, len(words))

    spread = upper - lower
    regular = varies & ~shifted & (high - low <= HEAVY_TAILED * spread)
    regular &= spread > 0
    if rows.dtype == np.float64:  # An embedding is centred in float32.
        regular &= spread > 1e-4 * np.abs(median)
    if regular.sum() >= MANY:
        usual = np.median(spread[regular])
        offset = np.abs(median - np.median(median[regular]))
        foreign = (spread > FOREIGN * usual) | (spread < usual / FOREIGN)
        foreign |= offset > FOREIGN * (usual + np.median(offset[regular]))
        if (regular & foreign).sum() <= min(MANY, regular.sum() / 4):
            regular &= ~foreign
    else:
        regular[:] = False
    return Columns(
        dense[varies & ~shifted & ~regular],
        dense[regular],
        np.r_[words, dense[shifted]],
        np.r_[np.zeros(len(words)), median[shifted]],
    )


def _density(x: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each column's count and share of values that are not zero. Empty cells
    say nothing about that.
    """
    empty = np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
    count = np.bincount(x.indices, minlength=x.shape[1]) - empty
    return count, count / np.maximum(x.shape[0] - empty, 1)


def _varies(rows: np.ndarray) -> np.ndarray:
    """Rounding, and a network's dead units, must not be blown up."""
    least, most = quantiles(rows, [0, 1])
    noise = np.maximum(4 * abs(np.spacing(rows[:, 0])), 1e-25)
    return (most - least > noise) | np.isnan(rows[:, -1])


def _are_like_words(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which sorted rows start at zero and stay within a bag's values."""
    least, median, most = quantiles(rows, [0, 0.5, 1])
    return (
        (least == 0)
        & (most <= np.nanmax(values))
        & (median <= FOREIGN * np.nanmedian(values))
    )


def _is_graded(x: sp.csr_array) -> np.ndarray:
    """Which columns have more than one value besides zero."""
    known = ~np.isnan(x.data)
    column, value = x.indices[known], x.data[known]
    some = np.zeros(x.shape[1], x.dtype)
    some[column] = value
    return np.bincount(column[value != some[column]], minlength=x.shape[1]) > 0


def fit_knots(values: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to :obj:`bins + 1` quantiles of sorted values, and the level
    that each should map to: itself, or its normal score if tails are heavy.
    """
    distinct, counts = np.unique(values, return_counts=True)
    knots = distinct
    if len(distinct) > bins + 1:
        # A value that fills most rows must not take most of the knots.
        spread = np.repeat(
            distinct, np.minimum(counts, len(values) // bins + 1)
        )
        levels = np.linspace(0, 1, bins + 1).clip(TAIL, 1 - TAIL)
        place = np.rint(levels * (len(spread) - 1)).astype(int)
        knots = np.unique(spread[place.clip(1, len(spread) - 2)])
    lower, upper = np.quantile(values, [0.25, 0.75])
    if knots[-1] - knots[0] <= SKEWED * (upper - lower):
        return knots, knots - knots[0]
    rank = np.searchsorted(values, knots) + np.searchsorted(
        values, knots, 'right'
    )
    return knots, ndtri(rank / (2 * len(values)))
