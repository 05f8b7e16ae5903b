"""Embedding quality as edges are replaced by random ones."""

from baselines.embedders import embed_with
from experiment import Run, main
from protocol import embed, embedding_scores, labelled_graph
from torch_geometric_cold.transforms import EdgeNoise


def measure(run: Run) -> dict[str, float]:
    noise = EdgeNoise(run.value, run.seed, allow_removed=True)
    data = noise(labelled_graph(run))
    z = embed(run, data) if run.method == 'default' else embed_with(run, data)
    return embedding_scores(z, data)


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM'],
        seeds=1,
        plot=['macro_f1'],
        methods=['default', 'DGI', 'DMGI', 'HDMI'],
        sweep=('noise', [tenths / 10 for tenths in range(10)]),
    )
