"""CoCoMG's node classification and clustering, on the public splits."""

import functools
from dataclasses import replace

from baselines.embedders import EMBEDDERS, embed_with
from experiment import Run, main
from protocol import (
    MULTIPLEX,
    embed,
    embedding_scores,
    labelled_graph,
    paper_probe,
    paper_recipe,
    published,
    standardised_probe,
)
from torch_geometric_cold import ColdStartEmbedder


@functools.lru_cache(1)
def default_model(run: Run) -> ColdStartEmbedder:
    return ColdStartEmbedder(**run.options()).fit(labelled_graph(run))


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    if run.method in EMBEDDERS:
        z = embed_with(run, data)
    elif run.method == 'paper recipe':
        z = embed(run, data, recipe=paper_recipe(run.dataset))
    else:
        z = default_model(replace(run, method='')).transform(
            data, use_edges=run.method != 'default'
        )
    return embedding_scores(z, data) | {
        'standardised_f1': standardised_probe(z, data),
        'adam_probe_f1': paper_probe(z, data),
    }


if __name__ == '__main__':
    main(
        measure,
        datasets=MULTIPLEX,
        seeds=5,
        plot=['macro_f1', 'nmi', 'standardised_f1', 'adam_probe_f1'],
        methods=['default', 'default, use_edges', 'paper recipe', *EMBEDDERS],
        published=published('macro_f1'),
    )
