"""Embeds 40% of the nodes after training without them: first with no edges,
then with their edges.
"""

from baselines.common import sampled_views
from baselines.embedders import EMBEDDERS, FANOUT, Problem
from experiment import Run, main, timed
from protocol import embedding_scores
from torch_geometric_cold import ColdStartEmbedder
from torch_geometric_cold.data import Graph
from torch_geometric_cold.transforms import ColdStartSplit


def measure(run: Run) -> dict[str, float]:
    whole = run.graph()
    data = ColdStartSplit(0.1, 0.3, 0.2, run.seed)(whole)
    if run.method == 'default':
        model = ColdStartEmbedder(**run.options()).fit(data)
        calls = [
            lambda: model.transform(data),
            lambda: model.transform(whole, use_edges=True),
        ]
    else:
        problem = Problem(data, run)
        encoder = EMBEDDERS[run.method](problem)
        views = sampled_views(Graph(whole), FANOUT, run.device)
        # The probe's own nodes lose their edges too, to look like cold ones.
        calls = [
            lambda: encoder(problem.all_x, [view[:, :0] for view in views]),
            lambda: encoder(problem.all_x, views),
        ]
    scores = {}
    for name, call in zip(('cold', 'with_edges'), calls, strict=True):
        z, seconds = timed(call)
        scores[f'{name}_f1'] = embedding_scores(z, data)['macro_f1']
        scores[f'{name}_ms'] = 1000 * seconds
    return scores


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM', 'IMDB', 'DBLP'],
        seeds=5,
        plot=['cold_f1', 'with_edges_f1'],
        methods=['default', 'raw features', 'GCN', 'GAT', 'DGI', 'HDMI'],
    )
