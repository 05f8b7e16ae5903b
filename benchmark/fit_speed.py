"""Times whole fits beside the plain models with the papers' settings. Needs a
quiet machine. The plain CoCoMG runs for 200 epochs on ACM; on other graphs it
runs for 10, and its time is scaled to the paper's number. The plain NTSFormer's
is that of 21 epochs, the fewest that a patience of 20 allows.
"""

from typing import Any

import torch

from baselines import plain
from experiment import Run, main, timed
from protocol import (
    MULTIPLEX,
    PAPER,
    classify,
    cold_split,
    embed,
    embedding_scores,
    labelled_graph,
    paper_recipe,
    paper_settings,
    score_test_nodes,
)
from timing import best_times
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.data import Graph

FLOAT32 = {'precision': 'float32'}
EMBEDDERS = {
    'embedder': FLOAT32,
    'paper recipe, exact': FLOAT32 | {'recipe': 'paper'},
    'paper recipe, 512 rows': FLOAT32 | PAPER,
}


def plain_cocomg(run: Run, data: Any) -> dict[str, float]:
    settings = paper_settings(run.dataset)
    (x, ws), setup = timed(
        lambda: plain.cocomg_inputs(data, settings['order'], run.device)
    )
    model, step = plain.cocomg_step(x, ws, settings)
    epochs = run.epochs(200 if run.dataset == 'ACM' else 10)
    steps = timed(lambda: [step() for _ in range(epochs)])[1]
    scores = {'seconds': setup + steps * settings['epochs'] / epochs}
    if epochs == settings['epochs']:
        scores |= quality(torch.stack(model.eval()(x)).mean(0), data)
    return scores


def quality(z: torch.Tensor, data: Any) -> dict[str, float]:
    scores = embedding_scores(z, data)
    return {name: scores[name] for name in ('macro_f1', 'nmi')}


def continued(run: Run, kind: Any) -> dict[str, float]:
    """Goes on from a model of the first 80% of the nodes."""
    data = (
        cold_split(run.graph(), run.seed)
        if kind is ColdStartClassifier
        else labelled_graph(run)
    )
    old = torch.arange(int(0.8 * data.num_nodes))
    old = data.subgraph(
        {data.node_types[0]: old} if hasattr(data, 'node_types') else old
    )
    model = kind(**run.options(warm_start=True, **FLOAT32)).fit(old)
    seconds = timed(lambda: model.fit(data))[1]
    if kind is ColdStartEmbedder:
        return {'seconds': seconds, **quality(model.transform(data), data)}
    proba = model.predict_proba(data, index=Graph(data).mask('test_mask'))
    return {'seconds': seconds, **score_test_nodes(proba, data)}


def measure(run: Run) -> dict[str, float]:
    if run.method == 'embedder, continued':
        return continued(run, ColdStartEmbedder)
    if run.method == 'classifier, continued':
        return continued(run, ColdStartClassifier)
    if run.method == 'plain CoCoMG':
        return plain_cocomg(run, labelled_graph(run))
    if run.method in EMBEDDERS:
        data, settings = labelled_graph(run), EMBEDDERS[run.method]
        if 'recipe' in settings:
            settings = settings | {'recipe': paper_recipe(run.dataset)}
        z, seconds = timed(lambda: embed(run, data, **settings))
        return {'seconds': seconds, **quality(z, data)}

    data = cold_split(run.graph(), run.seed)
    if run.method == 'plain NTSFormer':
        epoch = plain.ntsformer_epoch(data, run.device)
        return {'seconds': 21 * best_times(epoch, budget=0)[0]}
    return classify(run, data)


if __name__ == '__main__':
    main(
        measure,
        datasets=MULTIPLEX[:1],
        seeds=1,
        plot=['seconds'],
        log=True,
        methods=[
            *EMBEDDERS,
            'embedder, continued',
            'plain CoCoMG',
            'classifier',
            'classifier, continued',
            'plain NTSFormer',
        ],
    )
