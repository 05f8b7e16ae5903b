"""The embedder's Macro-F1 as beta or gamma is scaled from its default."""

from experiment import Run, main
from protocol import embed, embedding_scores, labelled_graph

METHODS = {
    'default, beta': ('beta', 0.05, {}),
    'default, gamma': ('gamma', 0.1, {}),
    'paper, beta': ('beta', 1.0, {'recipe': 'paper', 'num_rows': 512}),
    'paper, gamma': ('gamma', 0.1, {'recipe': 'paper', 'num_rows': 512}),
}


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    name, default, settings = METHODS[run.method]
    z = embed(run, data, **settings, **{name: default * run.value})
    return embedding_scores(z, data)


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM'],
        methods=list(METHODS),
        seeds=1,
        log=True,
        plot=['macro_f1'],
        sweep=('factor', [0.01, 0.1, 1, 10, 100]),
    )
