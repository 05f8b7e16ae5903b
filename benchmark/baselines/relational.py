"""What users build on linked tables: logistic regression on neighbours' means,
and PyG's GraphSAGE made heterogeneous. They share no code with the package.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch_geometric.nn import GraphSAGE, to_hetero


class Authors(NamedTuple):
    """Authors, their papers and those papers' venues, as SciPy matrices."""

    own: Any
    words: Any
    venues: Any
    #: Each warm author's papers, and the same with the cold ones' known papers.
    warm: Any
    known: Any
    y: np.ndarray
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def first_links(links: Any, count: int, rng: Any) -> Any:
    """Keeps so many of each row's links, at random."""
    row, col = links.nonzero()
    order = np.lexsort([rng.random(len(row)), row])
    rank = np.arange(len(row)) - np.searchsorted(row[order], row[order])
    kept = order[rank < count]
    ones = np.ones(len(kept), np.float32)
    return sp.csr_matrix((ones, (row[kept], col[kept])), links.shape)


def logistic_on_means(task: Authors, count: int, seed: int) -> Any:
    """Validation chooses the penalty, and whether training authors show all of
    their papers or as few as the new ones.
    """

    def rows(links: Any) -> Any:
        means = normalize(links, 'l1')
        parts = task.own, normalize(means @ task.words), means @ task.venues
        return sp.hstack(parts, 'csr')

    few = first_links(task.warm, count, np.random.default_rng(seed))
    models = [
        LogisticRegression(alpha=1 / c, max_iter=300).fit(x, task.y[task.train])
        for x in (rows(task.warm)[task.train], rows(few)[task.train])
        for c in (0.3, 1, 3, 10, 30)
    ]
    x = rows(task.known)
    best = max(models, key=lambda m: m.score(x[task.val], task.y[task.val]))
    return best.predict(x[task.test])


def hetero_sage(task: Authors, count: int, seed: int, epochs: int) -> Any:
    """Every second step shows authors with as few papers as the new ones have.
    Validation chooses the epoch.
    """

    def edges(links: Any) -> dict[Any, torch.Tensor]:
        out = {}
        for a, b, x in (
            ('author', 'paper', links),
            ('paper', 'venue', task.venues),
        ):
            out[a, 'to', b] = torch.tensor(np.stack(x.nonzero())).long()
            out[b, 'to', a] = out[a, 'to', b].flip(0)
        return out

    features = {
        'author': task.own,
        'paper': task.words,
        'venue': sp.eye(task.venues.shape[1]),
    }
    xs = {
        name: torch.sparse_csr_tensor(
            x.indptr, x.indices, x.data, x.shape
        ).float()
        for name, x in ((k, sp.csr_matrix(v)) for k, v in features.items())
    }
    inputs = torch.nn.ModuleDict(
        {name: torch.nn.Linear(x.size(1), 64) for name, x in xs.items()}
    )
    whole, known = edges(task.warm), edges(task.known)
    sage = GraphSAGE(64, 64, 2, int(task.y.max()) + 1, dropout=0.5)
    sage = to_hetero(sage, (list(xs), list(whole)))
    model = torch.nn.ModuleList([inputs, sage])
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=1e-4)

    def scores(edges: Any) -> torch.Tensor:
        h = {
            k: x @ inputs[k].weight.t() + inputs[k].bias for k, x in xs.items()
        }
        return sage(h, edges)['author']

    y, rng, guesses = torch.tensor(task.y), np.random.default_rng(seed), []
    for epoch in range(epochs):
        model.train().zero_grad()
        shown = (
            edges(first_links(task.warm, count, rng)) if epoch % 2 else whole
        )
        F.cross_entropy(scores(shown)[task.train], y[task.train]).backward()
        optimizer.step()
        with torch.no_grad():
            model.eval()
            guesses.append(scores(known).argmax(1).numpy())
    return max(guesses, key=lambda x: (x == task.y)[task.val].mean())[task.test]
