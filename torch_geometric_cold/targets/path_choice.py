"""Chooses the paths and n-grams that a model reads, by what they teach out of
fold.
"""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.special import ndtri
from torch import Generator, Tensor

from torch_geometric_cold.data.features import NGRAMS, RELATION, Modality
from torch_geometric_cold.data.paths import Path
from torch_geometric_cold.data.reach_graph import ReachGraph
from torch_geometric_cold.data.tables.schema import HASH_WIDTH
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import fit_encoder
from torch_geometric_cold.features.rows import encode_rows
from torch_geometric_cold.nn.tasks import Task
from torch_geometric_cold.ops import BlockMatrix, principal_basis
from torch_geometric_cold.utils import sample_rows

from .ridge import TUNING_TARGETS, Ridge
from .stack import Stack
from .stacking import stratified_folds

#: So many paths are tried, the short ones first, each on so many nodes.
MAX_CANDIDATES, NODES = 256, 2000
#: So many are kept for the far nodes' features, and as many for their ids.
MAX_CHOSEN = 4
#: A path of two steps is passed over if its means would hold more values.
MAX_VALUES = 2**27
#: The chance that any path of pure noise is chosen.
SIGNIFICANCE = 0.05
#: Interactions are sought between so many main directions of each side.
DIRECTIONS = 12


def candidates(graph: ReachGraph) -> list[Path]:
    """Lists the paths, but for what a known relation tells already."""
    if graph.node_type is None:
        return []
    return [
        path
        for path in graph.far.paths(graph.node_type)
        if path.reads_features
        or path.hops[1:]
        or RELATION + path.end not in graph.own_inputs
    ][:MAX_CANDIDATES]


def choose_by_labels(
    graph: ReachGraph,
    paths: Sequence[Path],
    nodes: Tensor,
    target: Tensor,
    task: Task,
    generator: Generator,
) -> list[Path]:
    """Keeps those that predict the targets, or the part of them that the nodes'
    own features leave unexplained. :obj:`target` has a row for each node.
    """
    rows = torch.arange(len(nodes))
    rows, fold = stratified_folds(rows, target, generator)
    nodes, target = nodes[rows], target[rows].to(graph.device)
    fold = fold.to(graph.device)
    own = _own_blocks(graph, nodes, generator)
    targets = [target]
    if own:
        targets.insert(0, _unexplained(own, target, fold, task))
    scores = _scores(graph, paths, nodes, targets, fold, generator, own)
    least = -ndtri(SIGNIFICANCE / len(paths) / (len(targets) + bool(own)))
    chosen = [path for path, found in scores.items() if max(found) > least]
    return _best(chosen if chosen or own else list(scores), scores)


def choose_by_features(
    graph: ReachGraph,
    paths: Sequence[Path],
    nodes: Tensor,
    generator: Generator,
) -> list[Path]:
    """Without labels, a path of two steps must predict the main directions of
    the nodes' own features. Those only rank the paths of one step.
    """
    nodes = sample_rows(nodes, generator, NODES)
    target = torch.zeros(len(nodes), 1, device=graph.device)
    if own := _own_blocks(graph, nodes, generator):
        target = _main_directions(own, TUNING_TARGETS, generator)
    rows = torch.arange(len(nodes), device=graph.device)
    rows, fold = stratified_folds(rows, target, generator)
    nodes, target = nodes[rows.cpu()], target[rows]
    scores = _scores(graph, paths, nodes, [target], fold, generator)
    least = -ndtri(SIGNIFICANCE / len(paths)) if own else -torch.inf
    chosen = [p for p, (z,) in scores.items() if z > least or not p.hops[1:]]
    return _best(chosen, scores)


def ngram_candidates(graph: ReachGraph) -> dict[str, str]:
    """The columns whose n-grams the graph holds, each with its modality."""
    return {
        column: name
        for name, modality in graph.modalities.items()
        if graph.schema and modality.width == HASH_WIDTH
        for column in graph.schema.ngram_columns(name)
        if NGRAMS + column in graph.store
    }


def choose_ngrams(
    graph: ReachGraph,
    columns: dict[str, str],
    nodes: Tensor,
    target: Tensor,
    task: Task,
    generator: Generator,
) -> dict[str, list[str]]:
    """Keeps those that predict what the features leave unexplained. Others
    would only help a network to memorise its rows. A table's one column keeps
    them untested, since it has no other to drown.
    """
    if graph.schema and len(graph.schema.features) == 1 == len(
        graph.own_inputs
    ):
        return {name: [column] for column, name in columns.items()}
    rows, fold = stratified_folds(torch.arange(len(nodes)), target, generator)
    nodes, target = nodes[rows], target[rows].to(graph.device)
    fold = fold.to(graph.device)
    chosen: dict[str, list[str]] = {}
    own = _own_blocks(graph, nodes, generator)
    target = _unexplained(own, target, fold, task) if own else target
    # The bar is one size of effect, which is significant on the most nodes.
    # N-grams help most on few labels, where nothing would be.
    least = -ndtri(SIGNIFICANCE) * (len(nodes) / NODES) ** 0.5
    for column, name in columns.items():
        ngrams = graph.ngrams(column)
        ngrams.source_missing = graph.modalities[name].missing
        blocks = _blocks(graph, ngrams.select(nodes), generator)
        if blocks and _z_score(blocks, target, fold) > least:
            chosen.setdefault(name, []).append(column)
    return chosen


def _unexplained(
    own: list[BlockMatrix], target: Tensor, fold: Tensor, task: Task
) -> Tensor:
    ridges, bias = Stack.fit(own, target, fold, task)
    return target - task.predict(sum((r.out_of_fold for r in ridges), bias))


def _best(paths: list[Path], scores: dict[Path, list[float]]) -> list[Path]:
    """Features and ids do not compete. Ids often fit better, but a new far node
    has only its features.
    """
    ranked = sorted(paths, key=scores.__getitem__, reverse=True)
    features = [path for path in ranked if path.modality][:MAX_CHOSEN]
    ids = [path for path in ranked if not path.modality][:MAX_CHOSEN]
    return sorted(features + ids, key=lambda path: (path.level, path.name))


def _scores(
    graph: ReachGraph,
    paths: Sequence[Path],
    nodes: Tensor,
    targets: Sequence[Tensor],
    fold: Tensor,
    generator: Generator,
    own: Sequence[BlockMatrix] = (),
) -> dict[Path, list[float]]:
    """Scores each usable path on each target, and its products with the nodes'
    :obj:`own` features on the first.
    """
    scores = {}
    left = _main_directions(own, DIRECTIONS, generator) if own else None
    for path in paths:
        means: Any = graph.read(path, nodes)
        if means is None:
            continue
        if path.hops[1:] and means.row_size * graph.num_nodes > MAX_VALUES:
            continue
        if not path.modality and len(means.source.col.unique()) == len(
            means.source.col
        ):
            continue  # No far node has two of these nodes.
        if blocks := _blocks(graph, means, generator):
            scores[path] = [_z_score(blocks, y, fold) for y in targets]
            if left is not None and path.reads_features:
                right = _main_directions(blocks, DIRECTIONS, generator)
                pairs = BlockMatrix(
                    [(left[:, None] * right[..., None]).flatten(1)]
                )
                scores[path].append(_z_score([pairs], targets[0], fold))
    return scores


def _main_directions(
    blocks: Sequence[BlockMatrix], count: int, generator: Generator
) -> Tensor:
    rows = BlockMatrix.join(blocks)
    x = rows @ principal_basis(rows, min(count, rows.shape[1]), generator)
    return x - x.mean(0)


def _z_score(blocks: list[BlockMatrix], target: Tensor, fold: Tensor) -> float:
    """Of the covariance between a target and its prediction out of fold."""
    widest = target.var(0, correction=0).argsort(descending=True, stable=True)
    target = (target - target.mean(0))[:, widest[:TUNING_TARGETS]]
    guess = sum(Ridge.fit(x, target, fold).out_of_fold for x in blocks)
    products = (guess * target).sum(1)
    # Two rows predict each other, which doubles the variance.
    error = (2 * products.var(correction=0) / len(products)).sqrt()
    return float(products.mean() / error.clamp(min=1e-12))


def _own_blocks(
    graph: ReachGraph, nodes: Tensor, generator: Generator
) -> list[BlockMatrix]:
    return [
        block
        for modality in graph.modalities.values()
        for block in _blocks(graph, modality.select(nodes), generator)
    ]


def _blocks(
    graph: ReachGraph, modality: Modality, generator: Generator
) -> list[BlockMatrix]:
    """Encodes a modality, unless it is absent or the same on every row."""
    if bool(modality.missing.all()):
        return []
    encoder: FeatureEncoder = fit_encoder(graph, modality, generator)
    if encoder.is_constant:
        return []
    rows = encode_rows(
        modality, encoder.to(graph.device), slice(0, len(modality))
    )
    return [BlockMatrix([x]) for x in rows[0].blocks]
