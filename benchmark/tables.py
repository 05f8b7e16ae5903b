"""The raw IMDB table: first genre (accuracy), all genres (micro-averaged
precision) and rating (R²). The baselines have their own text and category
encoders, and get the relations one-hot encoded.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, r2_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer

from baselines.tabular import LEAVES, boost
from experiment import Run, main
from protocol import by_class_id
from synthetic_table import synthetic_table
from torch_geometric_cold import ColdStartClassifier, ColdStartRegressor
from torch_geometric_cold.data import from_table
from torch_geometric_cold.datasets import MultiplexDataset
from torch_geometric_cold.transforms import ColdStartSplit

TEXT = ['movie_title', 'plot_keywords']
NUMBERS = ['duration', 'budget', 'title_year']
CATEGORIES = ['country', 'language', 'content_rating']
RELATIONS = {
    'director': ['director_name'],
    'actors': ['actor_1_name', 'actor_2_name', 'actor_3_name'],
}
TASKS = {
    'genre': {'label': 'genre'},
    'tags': {'label': 'genres'},
    'rating': {'target': 'imdb_score'},
}


@functools.cache
def films(root: str, quick: bool) -> pd.DataFrame:
    if quick:
        books = synthetic_table(300)
        table = pd.DataFrame(
            {
                'genres': books.genre
                + '|'
                + books.genre.shift(1, fill_value='a'),
                'imdb_score': books.price,
            }
        )
        for names, column in (
            (TEXT, 'title'),
            (NUMBERS, 'price'),
            (CATEGORIES, 'country'),
            *((names, 'author') for names in RELATIONS.values()),
        ):
            table = table.assign(**dict.fromkeys(names, books[column]))
    else:
        raw = Path(MultiplexDataset(root, 'IMDB').raw_paths[0])
        table = pd.read_csv(raw).drop_duplicates('movie_imdb_link')
    return table.assign(genre=table['genres'].str.split('|').str[0])


def own_encoding(table: pd.DataFrame, warm: np.ndarray) -> sp.csr_matrix:
    def encode(encoder: Any, columns: Any) -> sp.csr_matrix:
        return sp.csr_matrix(encoder.fit(columns[warm]).transform(columns))

    numbers = make_pipeline(
        QuantileTransformer(n_quantiles=100), SimpleImputer(add_indicator=True)
    )
    parts = [encode(TfidfVectorizer(), table[name].fillna('')) for name in TEXT]
    parts.append(encode(numbers, table[NUMBERS]))
    parts.append(
        encode(
            OneHotEncoder(handle_unknown='ignore'), table[CATEGORIES].fillna('')
        )
    )
    for names in RELATIONS.values():
        cells = pd.Series(
            [[x for x in row if x == x] for row in table[names].to_numpy()]
        )
        parts.append(0.5 * encode(CountVectorizer(analyzer=list), cells))
    return sp.hstack(parts, 'csr', np.float32)


def score(task: str, y: np.ndarray, out: np.ndarray) -> float:
    if task == 'genre':
        return 100 * float((out.argmax(1) == y).mean())
    return 100 * (
        r2_score(y, out)
        if task == 'rating'
        else average_precision_score(y, out, average='micro')
    )


def baseline(
    run: Run, task: str, x: Any, y: np.ndarray, masks: list[np.ndarray]
) -> np.ndarray:
    train, val, test = masks

    def outputs(model: Any) -> np.ndarray:
        if task == 'rating':
            return model.predict(x)
        proba = model.predict_proba(x)
        return (
            by_class_id(proba, model.classes_).numpy()
            if task == 'genre'
            else proba
        )

    def trees(y: np.ndarray, leaves: int) -> Any:
        return boost(x[train], y[train], x[val], y[val], leaves, run)

    def tag(y: np.ndarray, leaves: int) -> np.ndarray:
        if y[train].sum() < 2:
            return np.zeros(len(y))
        return trees(y, leaves).predict_proba(x)[:, 1]

    if run.method == 'linear model':
        models = [
            Ridge(1 / c)
            if task == 'rating'
            else LogisticRegression(alpha=1 / c)
            for c in (0.1, 0.3, 1, 3, 10)
        ]
        models = [
            OneVsRestClassifier(m) if task == 'tags' else m for m in models
        ]
        found = [outputs(model.fit(x[train], y[train])) for model in models]
    elif task == 'tags':
        found = [
            np.stack([tag(column, n) for column in y.T.astype(int)], 1)
            for n in LEAVES
        ]
    else:
        found = [outputs(trees(y, leaves)) for leaves in LEAVES]
    return max(found, key=lambda out: score(task, y[val], out[val]))[test]


def measure(run: Run) -> dict[str, float]:
    task, split = ('tags', 'random') if run.quick else run.dataset.split(', ')
    table = films(run.root, run.quick)
    data = from_table(
        table,
        TEXT + NUMBERS + CATEGORIES,
        relations=RELATIONS,
        separator='|',
        time='title_year',
        **TASKS[task],
    )
    data = ColdStartSplit(
        num_labeled=0.08 if split == 'few labels' else None,
        seed=run.seed,
        time_attr='time' if split == 'by year' else None,
    )(data)
    store = data['item']
    y = store.y.numpy()
    masks = [store[f'{part}_mask'].numpy() for part in ('train', 'val', 'test')]
    if run.method == 'default':
        model = (
            ColdStartRegressor if task == 'rating' else ColdStartClassifier
        )(**run.options()).fit(data)
        out = getattr(model, 'predict_proba', model.predict)(
            table[masks[2]]
        ).numpy()
    else:
        out = baseline(
            run, task, own_encoding(table, ~store.cold_mask.numpy()), y, masks
        )
    return {'table': score(task, y[masks[2]], out)}


if __name__ == '__main__':
    main(
        measure,
        datasets=[
            f'{task}, {split}'
            for task in TASKS
            for split in ('random', 'by year', 'few labels')
        ],
        methods=['default', 'linear model', 'LightGBM'],
        seeds=3,
        plot=['table'],
        lead_of='default',
    )
