"""The embedder's Macro-F1 as beta or gamma varies."""

from experiment import Run, main
from protocol import PAPER, embed, embedding_scores, labelled_graph

METHODS = {
    f'{recipe}, {name}': (name, settings)
    for recipe, settings in (('default', {}), ('paper', PAPER))
    for name in ('beta', 'gamma')
}


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    name, settings = METHODS[run.method]
    z = embed(run, data, **settings | {name: run.value})
    return embedding_scores(z, data)


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM'],
        methods=list(METHODS),
        seeds=1,
        log=True,
        plot=['macro_f1'],
        sweep=('value', [0.001, 0.01, 0.1, 1, 10]),
    )
