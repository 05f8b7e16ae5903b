"""The embedder without some of its loss terms, with a t-SNE of each."""

from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from experiment import Run, main
from protocol import PAPER, embed, embedding_scores, labelled_graph
from torch_geometric_cold import CoCoMGRecipe
from torch_geometric_cold.data import Graph

METHODS = {
    'default': {},
    'default, no feature view': {'recipe': CoCoMGRecipe(num_neighbors=0)},
    'default, no correlation': {'beta': 0},
    'default, no CCA target': {'guide': 0},
    'default, no local term': {'alpha': 0},
    'paper': PAPER,
    'paper, no local term': {'recipe': 'paper', 'alpha': 0},
    'paper, no correlation': PAPER | {'beta': 0},
}


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    z, graph = embed(run, data, **METHODS[run.method]), Graph(data)
    test = graph.labelled('test_mask')
    points, y = z[test].cpu().numpy(), graph.labels[test].numpy()
    silhouette = float(silhouette_score(points, y, metric='cosine'))
    if run.seed == 0:
        figure = Figure((3.4, 3.4), layout='constrained')
        axes = figure.add_subplot(
            xticks=[], yticks=[], title=f'{run.method} ({silhouette:.2f})'
        )
        shown = slice(None, None, 8 if run.quick else 2)
        axes.scatter(
            *TSNE(perplexity=20, metric='cosine', random_state=0)
            .fit_transform(points[shown])
            .T,
            c=y[shown],
            s=5,
        )
        name = '-'.join(run.method.replace(',', '').split())
        figure.savefig(
            run.out / f"tsne-{name}{'-quick' * run.quick}.png", dpi=70
        )
    return embedding_scores(z, data) | {'silhouette': silhouette}


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM'],
        methods=list(METHODS),
        seeds=2,
        plot=['macro_f1', 'nmi'],
    )
