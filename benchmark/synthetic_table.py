"""A seeded table of books, of any size."""

import numpy as np
import pandas as pd

TABLE_FEATURES = ['title', 'price', 'published', 'country']


def synthetic_table(count: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    genre = rng.integers(8, size=count)

    def names(prefix: str, pool: int, width: int, loyalty: float) -> np.ndarray:
        """Values of which a share belongs to the row's genre."""
        loyal = rng.random((count, width)) < loyalty
        group = np.where(
            loyal, genre[:, None], rng.integers(8, size=loyal.shape)
        )
        rank = (pool // 8 * rng.random(loyal.shape) ** 2).astype(int)
        return np.array([f'{prefix}{i}' for i in range(pool + 8)], object)[
            8 * rank + group
        ]

    return pd.DataFrame(
        {
            'title': [
                ' '.join(words)
                for words in names('w', min(count, 50_000), 8, 0.2)
            ],
            'price': rng.lognormal(2 + genre / 8).round(2),
            'published': np.datetime64('1990')
            + rng.integers(12_000, size=count).astype('m8[D]'),
            'country': names('country', 80, 1, 0.1)[:, 0],
            'author': names('author', count // 5, 1, 0.7)[:, 0],
            'readers': names('reader', count // 5, 3, 0.3).tolist(),
            'genre': np.array(list('abcdefgh'))[genre],
        }
    )
