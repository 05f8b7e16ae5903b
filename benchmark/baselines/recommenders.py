"""Recommenders in dense NumPy, which share no code with the package. Each
yields a score for every candidate under each of its settings.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize, scale

#: Half-lives, as shares of the log's span.
HALF_LIVES = np.inf, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128


class Matrices(NamedTuple):
    #: The earlier nodes' links, the age of each, and the nodes' features.
    links: np.ndarray
    age: np.ndarray
    x: np.ndarray
    #: The new nodes' known links and features.
    known: np.ndarray
    new_x: np.ndarray

    def decayed(self, half_life: float) -> np.ndarray:
        return self.links * 0.5 ** (self.age / half_life)

    def inputs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The features, and with known links those alone and both."""
        yield self.x, self.new_x
        if self.known.any():
            old, new = normalize(self.links), normalize(self.known)
            yield old, new
            yield np.c_[old, self.x / 4], np.c_[new, self.new_x / 4]


def encode(table: pd.DataFrame) -> np.ndarray:
    parts = [np.ones((len(table), 1)) * 1e-3]
    for _, column in table.items():
        if column.dtype.kind in 'if':
            parts.append(scale(column.fillna(column.median()))[:, None] / 2)
        else:
            words = TfidfVectorizer(min_df=2, token_pattern=r'\w+')
            parts.append(words.fit_transform(column.map(str)).toarray())
    return normalize(np.hstack(parts))


def popularity(m: Matrices) -> Iterator[np.ndarray]:
    yield m.links.sum(0)


def recent_popularity(m: Matrices) -> Iterator[np.ndarray]:
    for half_life in HALF_LIVES[1:]:
        yield m.decayed(half_life).sum(0)
        yield (m.links * (m.age <= half_life) + 1e-6 * m.links).sum(0)


def neighbor_vote(m: Matrices) -> Iterator[np.ndarray]:
    decayed = [m.decayed(half_life) for half_life in HALF_LIVES[::2]]
    for (old, new), count in product(m.inputs(), (30, 100, 300, 1000)):
        cosine = (normalize(new) @ normalize(old).T).clip(0)
        least = np.sort(cosine)[:, -min(count, len(old)), None]
        for power, links in product((1, 3), decayed):
            yield (cosine * (cosine >= least)) ** power @ links


def ridge(m: Matrices) -> Iterator[np.ndarray]:
    """From a node's inputs to its links. Old nodes weigh less."""
    for (old, new), half_life in product(m.inputs(), HALF_LIVES[::2]):
        weight = m.decayed(half_life).sum(1) / m.links.sum(1)
        center, mean = (np.average(a, 0, weight) for a in (old, m.links))
        root = np.sqrt(weight / weight.mean())[:, None]
        old, new = root * (old - center), new - center
        value, vector = np.linalg.eigh(old @ old.T)
        left, right = new @ old.T @ vector, vector.T @ (root * (m.links - mean))
        for penalty in (0.3, 1, 3, 10, 30, 100, 1000):
            yield mean + left / (value + penalty) @ right


def ease(m: Matrices) -> Iterator[np.ndarray]:
    """Without known links it has nothing to say."""
    for half_life in HALF_LIVES[::2] if m.known.any() else ():
        links = np.sqrt(m.decayed(half_life))
        value, vector = np.linalg.eigh(links.T @ links)
        for penalty in np.geomspace(0.003, 3, 7) * value[-1]:
            scaled = vector / (value + penalty)
            yield -(m.known @ scaled @ vector.T) / (scaled * vector).sum(1)


RECOMMENDERS = {
    'popularity': popularity,
    'recent popularity': recent_popularity,
    'neighbour vote': neighbor_vote,
    'ridge': ridge,
    'EASE': ease,
}
