"""NDCG at 20 for the users and items that are new after a cut in time. Seeds 0
to 2 cut at 80, 70 and 60% of the log, and test on its next 20%. The baselines
are tuned on the last fifth of what came before. 'MovieLens100K' is a folder
under the root with RecBole's files in 'raw', and 'Posters' one with MovieLens'
'films.csv' and 'ratings.csv'.
"""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import ndcg_score

from baselines.recommenders import RECOMMENDERS, Matrices, encode
from experiment import Run, main
from logs import Log, Task, read_log, task
from torch_geometric_cold import ColdStartLinkPredictor
from torch_geometric_cold.data import from_tables

K = 20
#: Each figure's side, and how many of a new node's links are known.
FIGURES = {
    'New users, no links': ('user', 0),
    'New users, 3 links': ('user', 3),
    'New users, 10 links': ('user', 10),
    'New items': ('item', 0),
}


def indicators(lists: pd.Series, task: Task) -> np.ndarray:
    candidates = task.past[task.far].unique()
    return np.array([pd.Index(candidates).isin(ids) for ids in lists], float)


def ndcg(scores: np.ndarray, task: Task, known: int) -> float:
    first, rest = (indicators(part, task) for part in task.split(known))
    return 100 * ndcg_score(rest, scores - 1e9 * first, k=K, ignore_ties=True)


def matrices(log: Log, task: Task, known: int) -> Matrices:
    past, table = task.past, log.tables[task.side].set_index(task.side)
    (row, old), (col, _) = (pd.factorize(past[end]) for end in task[:2])
    links, age = np.zeros((2, row.max() + 1, col.max() + 1))
    links[row, col] = 1
    age[row, col] = (past.time.max() - past.time) / np.ptp(past.time)
    x, first = pd.DataFrame(encode(table), table.index), task.split(known)[0]
    old_x, new_x = (x.loc[ids].to_numpy() for ids in (old, first.index))
    return Matrices(links, age, old_x, indicators(first, task), new_x)


def baseline(name: str, log: Log, test: Task, known: int) -> float | None:
    def scores(task: Task) -> Any:
        return RECOMMENDERS[name](matrices(log, task, known))

    val = task(test.past, test.side, 0.8, 1)
    if not (found := [ndcg(x, val, known) for x in scores(val)]):
        return None
    return ndcg(next(islice(scores(test), np.argmax(found), None)), test, known)


def fit(log: Log, task: Task, **options: Any) -> ColdStartLinkPredictor:
    nodes = {}
    for name, table in log.tables.items():
        table = table[table[name].isin(task.past[name])]
        nodes[name] = {'table': table, 'id': name, 'features': list(table)[1:]}
    links = {'source': 'user', 'target': 'item', 'time': 'time'}
    edges = {('user', 'rates', 'item'): {'table': task.past, **links}}
    model = ColdStartLinkPredictor(node_type=task.side, **options)
    return model.fit(from_tables(nodes, edges))


def ours(model: Any, log: Log, task: Task, known: int) -> float:
    first = task.split(known)[0]
    rows = log.tables[task.side].set_index(task.side).loc[first.index]
    found = model.predict_frame(rows.assign(**{task.far: first}), K, task.far)
    ranks = found.pivot(columns='id', values='rank').reindex(
        index=first.index, columns=task.past[task.far].unique()
    )
    return ndcg(-ranks.fillna(K + 1).to_numpy(), task, known)


def measure(run: Run) -> dict[str, float]:
    log, cut = read_log(run.root, run.dataset), 0.8 - 0.1 * (run.seed % 3)
    out, models = {}, {}
    for figure, (side, known) in FIGURES.items():
        test = task(log.links, side, cut, cut + 0.2)
        if run.method == 'default':
            models[side] = models.get(side) or fit(log, test, **run.options())
            out[figure] = ours(models[side], log, test, known)
        elif (score := baseline(run.method, log, test, known)) is not None:
            out[figure] = score
    return out


if __name__ == '__main__':
    main(
        measure,
        datasets=['MovieLens100K', 'Posters'],
        methods=['default', *RECOMMENDERS],
        seeds=3,
        plot=list(FIGURES),
    )
