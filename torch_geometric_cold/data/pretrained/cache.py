"""Keeps an encoder's outputs in a SQLite file, by a hash of their inputs."""

import sqlite3
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

#: How long a process waits for another that writes to the same file.
BUSY_SECONDS = 60


class EmbeddingCache:
    """The cache only saves time. So one that cannot be used, as on a read-only
    or full disk, gives a warning and is then left alone.

    Args:
        name: Tells this encoder from all others. With :obj:`None` nothing is
            kept.
    """

    def __init__(self, name: str | None) -> None:
        self.name = name

    def read(self, keys: Sequence[bytes], out: np.ndarray) -> np.ndarray:
        """Fills those rows of :obj:`out` that it has, and says which."""
        found = np.zeros(len(keys), bool)

        def fill(database: sqlite3.Connection) -> None:
            query = 'SELECT vector FROM embeddings WHERE key = ?'
            for i, key in enumerate(keys):
                row = database.execute(query, [key]).fetchone()
                if row and len(row[0]) == out[i].nbytes:
                    out[i], found[i] = np.frombuffer(row[0], '<f4'), True

        self._run(fill)
        return found

    def write(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        rows = zip(keys, map(bytes, vectors.astype('<f4')), strict=True)
        query = 'INSERT OR REPLACE INTO embeddings VALUES (?, ?)'
        self._run(lambda database: database.executemany(query, rows))

    def _run(self, transaction: Callable[[sqlite3.Connection], Any]) -> None:
        from huggingface_hub import cached_assets_path

        if self.name is None:
            return
        path: Any = f'{self.name}.sqlite'
        try:
            path = cached_assets_path('torch_geometric_cold') / path
            with closing(
                sqlite3.connect(path, timeout=BUSY_SECONDS)
            ) as database:
                database.execute('PRAGMA synchronous = NORMAL')
                database.execute(
                    'CREATE TABLE IF NOT EXISTS embeddings '
                    '(key BLOB PRIMARY KEY, vector BLOB)'
                )
                transaction(database)
                database.commit()
        except (OSError, sqlite3.Error) as error:
            self.name = None
            warnings.warn(
                f"The cache of embeddings '{path}' is not used: {error}. "
                f"Delete it if it is damaged, or set HF_ASSETS_CACHE to a "
                f"folder that can be written",
                stacklevel=1,
            )
