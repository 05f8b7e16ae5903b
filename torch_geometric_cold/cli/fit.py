"""Fits, saves and scores the models that suit a graph."""

import math
from argparse import Namespace
from importlib.util import find_spec
from typing import Any

import torch

from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.labels import has_class_ids
from torch_geometric_cold.evaluation import (
    ScaledFeatures,
    clustering_scores,
    cold_start_report,
    linear_probe,
    link_report,
    neighbor_auc,
)
from torch_geometric_cold.training.runtime import is_writer

from .arguments import PROGRAM, parse_arguments
from .outputs import (
    make_folder,
    replace_outputs,
    say,
    say_columns,
    write_scores,
)
from .sources import is_demo, load_and_split

MODELS: dict[str, Any] = {
    'embedder': ColdStartEmbedder,
    'classifier': ColdStartClassifier,
    'regressor': ColdStartRegressor,
    'links': ColdStartLinkPredictor,
}
OUTPUTS = [*(f'{name}.pt' for name in MODELS), 'scores.json', 'report.png']
DEMO = """\
A demonstration on synthetic data: nodes in 5 classes, with noisy text and image
features, and edges that mostly join nodes of one class. Cold nodes lose all
their edges, and two thirds of them lose their text or their image."""
NEXT = f"""
Next, a real graph (downloads 2 MB), or your own table:
  {PROGRAM} ACM --out out
  {PROGRAM} films.csv --features title year --label genre --relations director\
"""


def run(argv: list[str]) -> None:
    args = parse_arguments(argv)
    whole, data = load_and_split(args)
    graph = Graph(data, args.node_type)
    names = _choose_models(args, graph)
    make_folder(args.out, OUTPUTS, [args.graph])
    if is_demo(args):
        say(DEMO)
    cold = int(graph.cpu_mask('cold_mask').sum())
    train = int((graph.cpu_mask('train_mask') & graph.labelled_mask).sum())
    say(
        f"{graph.num_nodes:,} nodes: {cold:,} are held out as cold, and "
        f"{train:,} give their label."
    )
    say_columns(graph.store)

    def fit(data: Any, rows: str = '') -> dict[str, Any]:
        models = {}
        for name in names:
            say(f"Fitting {MODELS[name].__name__}{rows} ...")
            models[name] = MODELS[name](
                args.seed, args.device, node_type=args.node_type
            ).fit(data)
        return models

    models = saved = fit(graph)
    if args.out is not None and args.features:
        saved = fit(whole, ' again on every row, to be saved')
    if not is_writer():
        return
    if args.out is not None:  # Before the reports, which may fail.
        replace_outputs(args.out, OUTPUTS, saved)

    say("Scoring the cold nodes beside models that see features only ...")
    scores: dict[str, Any] = {}
    report = None
    for name, model in models.items():
        if name == 'embedder':
            scores[name] = _report_embeddings(
                model, Graph(whole, args.node_type), graph
            )
        elif name == 'links':
            found = [
                link_report(model, graph, whole, view=view)
                for view in model.views_
            ]
            scores[name] = [one.to_dict() for one in found]
            say(''.join(f'\n{one}\n' for one in found))
        else:
            report = cold_start_report(model, graph)
            scores[name] = report.to_dict()
            say(f'\n{report}')
    write_scores(args.out, scores)
    if args.out and report is not None and find_spec('matplotlib'):
        report.plot(args.out / 'report.png')
    if is_demo(args) and 'classifier' in models:
        _show_prediction(models['classifier'], graph)
        say(NEXT)


def _choose_models(args: Namespace, graph: Graph) -> list[str]:
    names = []
    if bool(graph.labelled_mask.any()):
        for mask in ('train_mask', 'val_mask', 'test_mask'):
            graph.labelled(mask)  # Fails now, rather than after training.
        numeric = graph.schema is not None and graph.schema.target is not None
        names.append('regressor' if numeric else 'classifier')
    steps = (step for path in graph.paths.values() for step in path)
    if args.links and not any(len(step.edges.source) for step in steps):
        raise ValueError(
            "'--links' needs links to learn from. For a table, pass "
            "'--relations' or '--edges', and for a log of interactions use the "
            "command 'recommend'"
        )
    names += ['links'] * args.links
    # A table is given for one task, and a graph to try the package on.
    return names if args.features and names else ['embedder', *names]


def _report_embeddings(
    embedder: ColdStartEmbedder, whole: Graph, split: Graph
) -> dict[str, Any]:
    y = split.y
    has_classes = (
        y is not None and has_class_ids(y) and bool(split.labelled_mask.any())
    )
    scores = {}
    for name, z in (
        ('model', embedder.transform(split)),
        ('features_only', ScaledFeatures(split)(torch.arange(split.num_nodes))),
    ):
        score = {
            'neighbor_auc': neighbor_auc(z, whole, split.mask('cold_mask'))
        }
        if has_classes:
            masks = [
                split.mask(f'{part}_mask') for part in ('train', 'val', 'test')
            ]
            score |= linear_probe(z, split.labels, *masks)
            score['nmi'] = clustering_scores(z, split.labels, masks[2])['nmi']
        scores[name] = {
            key: value for key, value in score.items() if not math.isnan(value)
        }
    titles = {
        'neighbor_auc': 'finding neighbours (AUC)',
        'macro_f1': 'linear probe (Macro-F1)',
        'micro_f1': 'linear probe (Micro-F1)',
        'nmi': 'k-means (NMI)',
    }
    say(f"\n{'Cold embeddings (%)':26}model  features only")
    for key, value in scores['model'].items():
        plain = scores['features_only'][key]
        say(f"{titles[key]:24}{100 * value:7.1f}{100 * plain:15.1f}")
    return scores


def _show_prediction(model: ColdStartClassifier, graph: Graph) -> None:
    node = int(graph.labelled('test_mask')[0])
    proba = model.predict_proba({'text': graph.store.x_text[node][None]})[0]
    guess, truth = (
        model.labels_[int(i)] for i in (proba.argmax(), graph.store.y[node])
    )
    say(
        f"\nA new node with text alone: '{guess}' with probability "
        f"{proba.max():.0%}. Its true class is '{truth}'."
    )
