"""Recall at 20 of cold nodes' true links, among all candidates. On a graph with
a relation to users, those are ranked. LightFM needs 'lightfm-next'.
"""

import functools
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.decomposition import TruncatedSVD

from experiment import Run, main
from protocol import embed
from torch_geometric_cold import ColdStartLinkPredictor
from torch_geometric_cold.evaluation import ranking_scores
from torch_geometric_cold.evaluation.links import LinkProblem
from torch_geometric_cold.transforms import ColdStartSplit

K = 20


@functools.lru_cache(1)
def fitted(run: Run) -> tuple[Any, LinkProblem, Any]:
    whole = run.graph()
    data = ColdStartSplit(seed=run.seed)(whole)
    model = ColdStartLinkPredictor(**run.options()).fit(data)
    view = (
        'user'
        if 'user' in getattr(whole, 'node_types', ())
        else model.views_[0]
    )
    problem = LinkProblem(model, data, whole, view)
    return model, problem, problem.rules(K)


def lightfm(run: Run, problem: LinkProblem) -> Any:
    """Candidates are its users, and warm nodes its items, known by features."""
    from lightfm import LightFM

    x = problem.features
    if not sp.issparse(x):  # Its cost grows with each row's values.
        x = TruncatedSVD(min(32, x.shape[1]), random_state=0).fit_transform(x)
    x = sp.csr_matrix(x, dtype=np.float32)
    row, col = (
        index.astype(np.int32) for index in problem.warm_links.T.nonzero()
    )
    links = sp.coo_matrix(
        (np.ones(len(row)), (row, col)), problem.warm_links.T.shape
    )

    def score(items: Any, users: Any, bias: Any, nodes: Any) -> Any:
        return items[nodes] @ users.T + bias

    found = []
    model = LightFM(64, loss='warp', item_alpha=1e-6, random_state=run.seed)
    for _ in range(run.epochs(6)):
        model.fit_partial(
            links,
            item_features=x[problem.warm],
            epochs=max(150_000 // links.nnz, 1),
        )
        items = model.get_item_representations(x)[1]
        bias, users = map(np.copy, model.get_user_representations())
        found.append(functools.partial(score, items, users, bias))
    return max(
        found,
        key=lambda scorer: problem.score(scorer, problem.val, K)['recall'],
    )


def measure(run: Run) -> dict[str, float]:
    model, problem, rules = fitted(replace(run, method=''))
    graph, test = problem.graph, problem.test
    if run.method == 'default':
        found = model.predict(graph, K, problem.view, index=torch.tensor(test))[
            0
        ].cpu()
        scores = ranking_scores(
            np.searchsorted(problem.candidates, found), problem.links[test]
        )
        return {'recall': 100 * scores['recall']}
    if run.method == 'its vectors alone':
        queries, keys = (
            model.query_vectors(graph).cpu(),
            model.key_vectors(problem.view)[1],
        )
    elif run.method == 'embedder':
        queries = embed(run, graph.data)
        keys = queries[problem.warm]
        if not problem.direct:
            keys = torch.nn.functional.normalize(
                torch.tensor(problem.warm_links.T @ keys.numpy())
            )
    elif run.method == 'LightFM':
        if find_spec('lightfm') is None:
            return {}
        rules = {run.method: lightfm(run, problem)}
    scorer = rules.get(run.method) or (lambda nodes: queries[nodes] @ keys.t())
    return {'recall': 100 * problem.score(scorer, test, K)['recall']}


if __name__ == '__main__':
    main(
        measure,
        datasets=['Cora', 'Facebook', 'BlogCatalog'],
        methods=[
            'default',
            'its vectors alone',
            'look-alike vote',
            'cosine on features',
            'highest degree',
            'embedder',
            'LightFM',
        ],
        seeds=3,
        plot=['recall'],
        lead_of='default',
    )
