"""Scores for ranked links, and a report beside the simple rules."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_numpy, to_scipy
from torch_geometric_cold.data.graph import as_graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.estimators.link_predictor.candidates import RELATED
from torch_geometric_cold.utils import blocks

from .learned_rows import unseen_nodes
from .preprocessing import Preprocessor, side_by_side

#: Rankings are read this far, which changes MRR by less than 0.001.
DEPTH = 1000
MAX_QUERIES = 2000
#: What the vote is tuned over: the look-alikes' number, the power of their
#: similarity, and how much each votes for itself.
VOTES = list(product((10, 30, 100, 300), (1, 3, 6), (0, 1, 2)))


def ranking_scores(ranking: Any, truth: Any, k: int = 20) -> dict[str, float]:
    """Returns the mean ``recall`` and ``ndcg`` at :obj:`k`, and ``mrr`` over
    the whole ranking, of the nodes that have a true link.

    Args:
        ranking: Each node's candidates, best first, ``[n, depth]``.
        truth: A dense or sparse matrix ``[n, candidates]`` of the true links.
    """
    ranking, truth = to_numpy(ranking), sp.csr_array(to_numpy(truth)) != 0
    count = truth.sum(1)
    if not count.any():
        raise ValueError("None of these nodes has a true link")
    rows = np.flatnonzero(count)
    hit = truth[rows[:, None], ranking[rows]].toarray()
    discount = 1 / np.log2(np.arange(k) + 2)
    top, count = hit[:, :k], count[rows]
    ideal = discount.cumsum()[np.minimum(count, k) - 1]
    return {
        'recall': float((top.sum(1) / count).mean()),
        'ndcg': float((top @ discount[: top.shape[1]] / ideal).mean()),
        'mrr': float((hit.any(1) / (hit.argmax(1) + 1)).mean()),
    }


@dataclass
class LinkReport:
    """What :func:`link_report` found. Print it for a table."""

    view: str
    k: int
    #: The cold nodes that have a true link among the candidates.
    nodes: int
    candidates: int
    #: :func:`ranking_scores` for the ``'model'`` and for each simple rule.
    scores: dict[str, dict[str, float]]

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures in a form that JSON can hold."""
        return dict(vars(self))

    def __str__(self) -> str:
        lines = [
            f"Links of {self.nodes} cold nodes among {self.candidates} "
            f"candidates in '{self.view}'",
            f"{'(%)':20}{f'recall@{self.k}':>10}{f'NDCG@{self.k}':>9}{'MRR':>7}",
        ]
        for name, score in self.scores.items():
            recall, ndcg, mrr = (100 * value for value in score.values())
            lines.append(f'{name:20}{recall:10.1f}{ndcg:9.1f}{mrr:7.1f}')
        return '\n'.join(lines)


class LinkProblem:
    """The true links of a split's cold nodes, and the simple rules."""

    def __init__(
        self,
        model: Any,
        data: AnyData | Graph,
        whole: AnyData | Graph,
        view: Any,
    ) -> None:
        self.graph = graph = model._as_fitted(data)
        self.view = model.resolve_view(view)
        ranker = model.network_.rankers[self.view]
        self.direct = ranker.node_type is None
        self.candidates = to_numpy(ranker.data.positions)
        paths = as_graph(whole, model.node_type_).paths
        if self.view == RELATED and any(
            len(path) > 1 for path in paths.values()
        ):
            raise ValueError(f"Pass the 'view' to score, one of {list(paths)}")
        links: Any = sum(
            sp.csr_array(
                (
                    np.ones(len(e.source)),
                    (to_numpy(e.source), to_numpy(e.target)),
                ),
                e.size,
            )
            for name, path in paths.items()
            if self.view in (name, RELATED)
            for e in [path[0].edges]
        )
        links = sp.csr_array(links + links.T if self.direct else links)
        self.links = (links[:, self.candidates] != 0).astype(np.float32)

        cold, val = graph.cpu_mask('cold_mask'), graph.cpu_mask('val_mask')
        linked = torch.from_numpy(self.links.sum(1) > 0)
        if not bool((cold & linked).any()):
            raise ValueError(
                "No cold node has a link. Pass the graph before the split as "
                "'whole'"
            )
        self.warm = np.flatnonzero(~cold.numpy())
        test, val = (
            (linked & mask).nonzero()[:, 0]
            for mask in (cold & ~val, cold & val)
        )
        if len(val) == 0 or len(test) == 0:  # As with a `cold_mask` alone.
            both = torch.cat([test, val])
            test, val = both[::2], both[1::2] if len(both) > 1 else both
        self.test = unseen_nodes(model, graph, test)[
            :: len(test) // MAX_QUERIES + 1
        ].numpy()
        self.val = val[:: len(val) // 500 + 1].numpy()

        parts = []
        for modality in graph.modalities.values():
            x, present = (
                to_scipy(modality.rows(slice(0, graph.num_nodes))),
                ~to_numpy(modality.missing),
            )
            sample = self.warm[present[self.warm]]
            parts.append(
                Preprocessor(x[sample[:: len(sample) // 50_000 + 1]])(
                    x, present
                )
            )
        self.features = normalize(
            side_by_side(parts, 'tfidf').astype(np.float32)
        )
        self.bank, self.warm_links = (
            self.features[self.warm],
            self.links[self.warm],
        )

    def score(
        self,
        scorer: Callable[[np.ndarray], np.ndarray],
        nodes: np.ndarray,
        k: int,
    ) -> dict[str, float]:
        """Scores a function from nodes to a score for every candidate."""
        depth = min(max(DEPTH, k), len(self.candidates))
        ranking = [
            torch.as_tensor(scorer(nodes[part])).topk(depth).indices
            for part in blocks(
                len(nodes), max(len(self.warm), len(self.candidates))
            )
        ]
        return ranking_scores(torch.cat(ranking), self.links[nodes], k)

    def cosine(self, nodes: np.ndarray) -> np.ndarray:
        return safe_sparse_dot(
            self.features[nodes], self.bank.T, dense_output=True
        )

    def rules(self, k: int) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        degree = self.warm_links.sum(0)
        found: dict[bytes, Any] = {}

        def vote(
            count: int, power: int, own: int
        ) -> Callable[[np.ndarray], np.ndarray]:
            def scorer(nodes: np.ndarray) -> np.ndarray:
                if nodes.tobytes() not in found:
                    found[nodes.tobytes()] = torch.tensor(
                        self.cosine(nodes)
                    ).topk(min(VOTES[-1][0], len(self.warm)))
                weight, voter = (
                    x[:, :count].numpy() for x in found[nodes.tobytes()]
                )
                ptr = np.arange(len(nodes) + 1) * voter.shape[1]
                weight = (weight.clip(0) / weight[:, :1].clip(1e-6)) ** power
                ballots = sp.csr_array(
                    (weight.ravel(), voter.ravel(), ptr),
                    (len(nodes), len(self.warm)),
                )
                votes = ballots @ self.warm_links
                return (
                    votes + own * ballots if own else votes
                ).toarray() + 1e-9 * degree

            return scorer

        rules = {
            'highest degree': lambda nodes: np.tile(degree, (len(nodes), 1)),
            'look-alike vote': max(
                (
                    vote(*setting)
                    for setting in VOTES
                    if self.direct or not setting[2]
                ),
                key=lambda scorer: self.score(scorer, self.val, k)['recall'],
            ),
        }
        if self.direct:
            return {'cosine on features': self.cosine, **rules}
        profiles = normalize(self.warm_links.T @ self.bank)
        return {
            'cosine on features': lambda nodes: safe_sparse_dot(
                self.features[nodes], profiles.T, dense_output=True
            ),
            **rules,
        }


def link_report(
    model: Any,
    data: AnyData | Graph,
    whole: AnyData | Graph,
    k: int = 20,
    view: Any = None,
) -> LinkReport:
    """Ranks all candidates for the cold test nodes, by a link predictor and by
    three simple rules. The vote is tuned on the cold validation nodes.

    Args:
        model: A :class:`~torch_geometric_cold.ColdStartLinkPredictor` that was
            fitted on :obj:`data`.
        data: The graph after
            :class:`~torch_geometric_cold.transforms.ColdStartSplit`.
        whole: The graph before it, which has the true links.
        k: The length of the list that recall and NDCG look at.
        view: As in the predictor's :meth:`predict`.
    """
    problem = LinkProblem(model, data, whole, view)
    test, candidates = problem.test, problem.candidates
    depth = min(max(DEPTH, k), len(candidates))
    ranking = to_numpy(
        model.predict(problem.graph, depth, view, index=torch.from_numpy(test))[
            0
        ]
    )
    scores = {
        'model': ranking_scores(
            np.searchsorted(candidates, ranking), problem.links[test], k
        )
    }
    scores |= {
        name: problem.score(rule, test, k)
        for name, rule in problem.rules(k).items()
    }
    return LinkReport(problem.view, k, len(test), len(candidates), scores)
