"""Makes a cold split of a graph, fits both estimators, and scores the cold
nodes beside a model that sees features only.
"""

import argparse
import json
import math
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import Graph
from torch_geometric_cold.datasets.catalog import NAMES, load_dataset
from torch_geometric_cold.evaluation import (
    clustering_scores,
    cold_start_report,
    linear_probe,
    neighbor_auc,
)
from torch_geometric_cold.evaluation.baseline import ScaledFeatures
from torch_geometric_cold.training.runtime import is_writer
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities
from torch_geometric_cold.utils.files import atomic_write


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        'python -m torch_geometric_cold', description=__doc__
    )
    add = parser.add_argument
    add(
        'graph',
        nargs='?',
        default='synthetic',
        help=f"one of {', '.join(NAMES)}, or a graph file (default: synthetic)",
    )
    add('--root', default='data', help="where datasets live (default: data)")
    add(
        '--out',
        type=Path,
        help="where to save the models, scores.json and, "
        "with Matplotlib, report.png",
    )
    add(
        '--labeled',
        type=float,
        metavar='SHARE',
        help="the share of nodes "
        "whose labels are used (default: all of a file's, otherwise 0.2)",
    )
    add(
        '--time',
        metavar='ATTR',
        help="hold out the newest nodes by this "
        "attribute (default: the file's own cold_mask, or random nodes)",
    )
    add('--node-type', help="the target node type, where it cannot be told")
    add('--seed', type=int, default=0)
    add('--device', help="default: cuda if there is one")
    return parser.parse_args(argv)


def score_embeddings(
    embedder: ColdStartEmbedder, whole: Graph, split: Graph, labelled: bool
) -> dict[str, dict[str, float]]:
    scores = {}
    raw = ScaledFeatures(split)(torch.arange(split.num_nodes))
    for name, z in (
        ('model', embedder.transform(split)),
        ('features_only', raw),
    ):
        score = {
            'neighbor_auc': neighbor_auc(z, whole, split.mask('cold_mask'))
        }
        if labelled:
            y, test = split.labels, split.mask('test_mask')
            score |= linear_probe(
                z, y, split.mask('train_mask'), split.mask('val_mask'), test
            )
            score['nmi'] = clustering_scores(z, y, test)['nmi']
        scores[name] = {
            key: value for key, value in score.items() if not math.isnan(value)
        }
    return scores


def run(args: argparse.Namespace) -> None:
    data = load_dataset(args.graph, args.root)
    share = None if Path(args.graph).is_file() else 0.2
    whole = Graph(data, args.node_type)
    own_split = args.time is None and whole.mask('cold_mask') is not None
    data = ColdStartSplit(
        num_labeled=share if args.labeled is None else args.labeled,
        seed=args.seed,
        time_attr=args.time,
        from_masks=own_split,
        node_type=args.node_type,
    )(data)
    if not own_split:
        data = HideModalities(args.seed, args.node_type)(data)
    split = Graph(data, args.node_type)
    labelled = split.labels is not None and bool((split.labels >= 0).any())
    if labelled:
        for mask in ('train_mask', 'val_mask', 'test_mask'):
            split.labelled(mask)  # Fails now, rather than after training.
    if args.out is not None:
        args.out.mkdir(parents=True, exist_ok=True)

    options = {
        'seed': args.seed,
        'device': args.device,
        'node_type': args.node_type,
    }
    models: dict[str, Any] = {
        'embedder': ColdStartEmbedder(**options).fit(data)
    }
    if labelled:
        models['classifier'] = ColdStartClassifier(**options).fit(data)
    if not is_writer():
        return

    embedding = score_embeddings(models['embedder'], whole, split, labelled)
    scores: dict[str, Any] = {'embedder': embedding}
    print('\nCold embeddings  model  features only   (%, higher is better)')
    for key, value in embedding['model'].items():
        print(
            f"{key:15}{100 * value:7.1f}"
            f"{100 * embedding['features_only'][key]:15.1f}"
        )
    if labelled:
        report = cold_start_report(models['classifier'], data)
        scores['classifier'] = report.to_dict()
        print(f'\n{report}')

    if args.out is not None:
        for name, model in models.items():
            model.save(args.out / f'{name}.pt')
        with atomic_write(args.out / 'scores.json') as scratch:
            scratch.write_text(json.dumps(scores, indent=2) + '\n')
        if labelled and find_spec('matplotlib'):
            report.plot(args.out / 'report.png')


def main(argv: list[str] | None = None) -> None:
    try:
        run(parse_arguments(argv))
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
