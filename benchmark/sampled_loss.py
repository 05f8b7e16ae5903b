"""The paper's loss on random walks against the exact one."""

from experiment import Run, main
from protocol import (
    MULTIPLEX,
    embed,
    embedding_scores,
    labelled_graph,
    paper_recipe,
)


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    return embedding_scores(
        embed(
            run, data, recipe=paper_recipe(run.dataset), proximity=run.method
        ),
        data,
    )


if __name__ == '__main__':
    main(
        measure,
        datasets=MULTIPLEX,
        methods=['walks', 'exact'],
        seeds=1,
        plot=['macro_f1'],
    )
