"""Logs of interactions as three tables, and their cuts in time."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Log(NamedTuple):
    """Each side's table by its name, which is also that of its id column, and
    the links with their ``time``, oldest first.
    """

    tables: dict[str, pd.DataFrame]
    links: pd.DataFrame


class Task(NamedTuple):
    """New nodes of one side, which rank the other side's earlier ones."""

    side: str
    far: str
    past: pd.DataFrame
    #: For each new node's id, its later links in their order.
    later: pd.Series

    def split(self, known: int) -> tuple[pd.Series, pd.Series]:
        """Returns the first links and the rest, of the nodes that have more."""
        later = self.later[self.later.map(len) > known]
        return later.str[:known], later.str[known:]


def task(links: pd.DataFrame, side: str, start: float, end: float) -> Task:
    """Cuts the log at two shares of its links."""
    far = 'item' if side == 'user' else 'user'
    start, end = links.time.quantile([start, min(end, 1)])
    past = links[links.time <= start]
    later = links[links.time.between(start, end, 'right')]
    later = later[~later[side].isin(past[side]) & later[far].isin(past[far])]
    return Task(side, far, past, later.groupby(side)[far].agg(list))


@functools.cache
def read_log(root: str, name: str) -> Log:
    folder = Path(root) / name
    if name == 'MovieLens100K':
        users, items, links = (
            pd.read_csv(folder / 'raw' / f'ml-100k.{part}', sep='\t', dtype=str)
            for part in ('user', 'item', 'inter')
        )
        users.columns = ['user', 'age', 'gender', 'job', 'zip']
        users = users.drop(columns='zip').astype({'age': int})
        items.columns = ['item', 'title', 'year', 'genres']
        items['genres'] = items.genres.str.split()
    elif name == 'Posters':
        items, links = (
            pd.read_csv(folder / f'{part}.csv', dtype=str)
            for part in ('films', 'ratings')
        )
        users = pd.DataFrame({'user': links.userId.unique()})
        items = items.drop(columns='poster').rename(columns={'movieId': 'item'})
        items['year'] = items.title.str.extract(r'\((\d{4})\)\s*$')[0]
        items['genres'] = items.genres.str.split('|')
    else:
        return synthetic_log()
    items['year'] = pd.to_numeric(items.year, errors='coerce')
    links.columns = ['user', 'item', 'rating', 'time']
    links = links.astype({'time': int}).sample(frac=1, random_state=0)
    # The files are sorted by film, which must not order a second's ratings.
    links = links.sort_values('time', kind='stable')
    return Log({'user': users, 'item': items}, links)


def synthetic_log(users: int = 200, items: int = 100, each: int = 40) -> Log:
    """Both sides arrive over time. Users like one genre, and newer items."""
    rng = np.random.default_rng(0)
    taste, genre = rng.integers(4, size=users), np.arange(items) % 4
    user = np.arange(users).repeat(each)
    time = user / users + rng.exponential(0.05, len(user))
    item = (time / time.max() - rng.exponential(0.3, len(user))) * items
    item = item.clip(0, items - 4).astype(int)
    item += (taste[user] - item) % 4 * (rng.random(len(user)) < 0.7)
    links = pd.DataFrame({'user': user, 'item': item, 'time': time})
    tables = {
        'user': {'user': range(users), 'job': [f'j{i}' for i in taste // 2]},
        'item': {'item': range(items), 'genre': [f'g{i}' for i in genre]},
    }
    return Log(
        {name: pd.DataFrame(table) for name, table in tables.items()},
        links.drop_duplicates(['user', 'item']).sort_values('time'),
    )
