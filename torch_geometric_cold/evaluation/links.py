"""Scores for ranked links, and a report beside the simple rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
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
from torch_geometric_cold.estimators.link_predictor.log import RELATED
from torch_geometric_cold.estimators.link_predictor.replay import HALF_LIVES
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
        history = model.network_.history(self.view)
        self.direct = history.is_direct
        # A far node without a link may not have been there before the cut.
        there = to_numpy((history.degree > 0) | self.direct)
        positions = model.network_.views[self.view].data.positions
        self.candidates = to_numpy(positions)[there]
        self.links = self._links(as_graph(whole, model.node_type_))

        cold, val = graph.cpu_mask('cold_mask'), graph.cpu_mask('val_mask')
        linked = torch.from_numpy(self.links.sum(1) > 0)
        if not bool((cold & linked).any()):
            raise ValueError(
                "No cold node links to a candidate that was there before the "
                "split" + ". Pass that graph as 'whole'" * (whole is data)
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
        self.bank = self.features[self.warm]
        # From `data`, since a split by time has cut links of warm nodes too.
        self.warm_links = self._links(graph)[self.warm]
        self.ages = None
        if history.age is not None:
            age = history.links.with_value(history.age + 1)
            self.ages = sp.csr_array(to_scipy(age))[:, there]

    def _links(self, graph: Graph) -> Any:
        paths = graph.paths
        if self.view == RELATED and any(path[1:] for path in paths.values()):
            raise ValueError(f"Pass the 'view' to score, one of {list(paths)}")
        links: Any = sum(
            sp.csr_array(
                (
                    to_numpy(e.weight_or_ones()),
                    (to_numpy(e.source), to_numpy(e.target)),
                ),
                e.size,
            )
            for name, path in paths.items()
            if self.view in (name, RELATED)
            for e in [path[0].edges]
        )
        links = sp.csr_array(links + links.T if self.direct else links)
        return (links[:, self.candidates] != 0).astype(np.float32)

    def decayed(self, half_life: float) -> Any:
        """The warm nodes' links, under a share of them as the half-life."""
        assert self.ages is not None
        out = self.ages.copy()
        out.data = 0.5 ** (out.data / (half_life * out.nnz))
        return out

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

    def ranking(self, model: Any, depth: int) -> np.ndarray:
        """The model's first candidates for the test nodes."""
        found = model.predict(
            self.graph,
            depth,
            self.view,
            candidates=torch.from_numpy(self.candidates),
            index=torch.from_numpy(self.test),
        )[0]
        return np.searchsorted(self.candidates, to_numpy(found))

    def cosine(self, nodes: np.ndarray) -> np.ndarray:
        return safe_sparse_dot(
            self.features[nodes], self.bank.T, dense_output=True
        )

    def rules(self, k: int) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
        degree = self.warm_links.sum(0)
        found: dict[bytes, Any] = {}

        def best(scorers: Iterable[Any], figure: str) -> Any:
            return max(
                scorers, key=lambda x: self.score(x, self.val, k)[figure]
            )

        def popularity(links: Any, nodes: np.ndarray) -> np.ndarray:
            return np.tile(links.sum(0), (len(nodes), 1))

        def vote(
            links: Any, count: int, power: int, own: int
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
                votes = ballots @ links
                return (
                    votes + own * ballots if own else votes
                ).toarray() + 1e-9 * degree

            return scorer

        rules: Any = {'highest degree': partial(popularity, self.warm_links)}
        voted = [self.warm_links]
        if self.ages is not None:
            rules['recent popularity'] = recent = best(
                (partial(popularity, self.decayed(x)) for x in HALF_LIVES),
                'ndcg',
            )
            voted += recent.args
        settings = [x for x in VOTES if self.direct or not x[2]]
        rules['look-alike vote'] = best(
            (vote(links, *x) for links, x in product(voted, settings)), 'recall'
        )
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
    simple rules, which are tuned on the cold validation nodes. Recent
    popularity is among them if the edges have times.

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
    ranking = problem.ranking(model, depth)
    scores = {'model': ranking_scores(ranking, problem.links[test], k)}
    scores |= {
        name: problem.score(rule, test, k)
        for name, rule in problem.rules(k).items()
    }
    return LinkReport(problem.view, k, len(test), len(candidates), scores)
