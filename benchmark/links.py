"""Recall and NDCG at 20 of cold nodes' true links, among all candidates. On a
graph with users or artists, those are ranked. 'LastFM' is a folder under the
root with the files of Heater's split in 'raw'. LightFM needs 'lightfm-next'.
"""

import functools
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.decomposition import TruncatedSVD
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

from experiment import Run, main, percent
from protocol import embed
from torch_geometric_cold import ColdStartLinkPredictor
from torch_geometric_cold.evaluation import ranking_scores
from torch_geometric_cold.evaluation.links import LinkProblem
from torch_geometric_cold.transforms import ColdStartSplit

K = 20
#: Zhu et al. 2020, for new users.
PUBLISHED = {
    'LastFM': {
        'Heater': {'recall': 14.51, 'ndcg': 37.05},
        'DropoutNet': {'recall': 13.51, 'ndcg': 34.39},
    }
}


def last_fm(raw: Path) -> HeteroData:
    """A listener's features are its friends."""
    data = HeteroData()
    friends = sp.load_npz(raw / 'user_content.npz').toarray()
    data['listener'].x, parts = torch.tensor(friends, dtype=torch.float32), []
    for name, file in (('train', 'train'), ('val', 'vali'), ('test', 'test')):
        pairs = np.loadtxt(raw / f'{file}.csv', delimiter=',', skiprows=1)
        parts.append(torch.tensor(pairs.T, dtype=torch.long))
        mask = index_to_mask(parts[-1][0], len(friends))
        data['listener'][f'{name}_mask'] = mask
    data['listener', 'plays', 'artist'].edge_index = torch.cat(parts, 1)
    data['artist'].num_nodes = max(int(part[1].max()) for part in parts) + 1
    return data


@functools.lru_cache(1)
def fitted(run: Run) -> tuple[Any, LinkProblem, Any]:
    is_split = run.dataset == 'LastFM'
    whole = (
        last_fm(Path(run.root, 'LastFM', 'raw')) if is_split else run.graph()
    )
    data = ColdStartSplit(seed=run.seed, from_masks=is_split)(whole)
    model = ColdStartLinkPredictor(**run.options()).fit(data)
    has_users = 'user' in getattr(whole, 'node_types', ())
    view = 'user' if has_users else model.views_[0]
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
        scores = ranking_scores(problem.ranking(model, K), problem.links[test])
        return percent(scores)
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
    return percent(problem.score(scorer, test, K))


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
        plot=['recall', 'ndcg'],
        published=PUBLISHED,
        lead_of='default',
    )
