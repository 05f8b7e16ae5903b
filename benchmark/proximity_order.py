"""The order of W. Order 2 of 'paper, unnormalised' is the printed A·Aᵀ."""

from experiment import Run, main
from protocol import PAPER, embed, embedding_scores, labelled_graph
from torch_geometric_cold.transforms import HighOrderProximity


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    settings = PAPER | {'order': run.value}
    if run.method == 'paper, unnormalised':
        data, settings = HighOrderProximity(run.value)(data), PAPER
    return embedding_scores(embed(run, data, **settings), data)


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM'],
        seeds=1,
        plot=['macro_f1'],
        methods=['paper', 'paper, unnormalised'],
        sweep=('order', [1, 2, 3, 4]),
    )
