"""The default's random walks against the exact loss, for as many steps."""

from experiment import Run, main
from protocol import MULTIPLEX, embed, embedding_scores, labelled_graph


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    return embedding_scores(embed(run, data, proximity=run.method), data)


if __name__ == '__main__':
    main(
        measure,
        datasets=MULTIPLEX,
        methods=['walks', 'exact'],
        seeds=1,
        plot=['macro_f1'],
    )
