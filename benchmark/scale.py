"""Time and peak memory of default fits on synthetic graphs, each in a process
of its own. The graph's own memory is counted. 'two-views' has 128 features and
10 edges a node in each view. 'books' has the shape of Goodreads-NC at 10⁶:
685,294 nodes, 7.2 million pairs and two modalities of width 768.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from experiment import Run, main, timed
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.evaluation import clustering_scores
from torch_geometric_cold.transforms import ColdStartSplit

SCORED = 5000


def fit(run: Run) -> dict[str, float]:
    torch.manual_seed(run.seed)
    nodes = 500 if run.quick else run.value
    if run.dataset == 'books':
        data = synthetic_graph(
            round(0.685294 * nodes),
            11,
            1,
            {'x_text': 768, 'x_image': 768},
            21.1,
        )
    else:
        data = synthetic_graph(nodes, modalities={'x': 128}, signal=2.5)
    if run.method == 'embedder' and 'x' in data:
        # Strong directions that mean nothing, which only the edges can tell.
        data.x.addmm_(
            torch.randn(len(data.x), 8), torch.randn(8, 128), alpha=0.3
        )
    # Few cold nodes leave the embedder nearly all of the edges.
    share = 0.1 if run.method == 'classifier' else min(SCORED / nodes, 0.1) / 2
    data = ColdStartSplit(share, share, 0.2, run.seed)(data)
    kind = (
        ColdStartEmbedder if run.method == 'embedder' else ColdStartClassifier
    )
    model, seconds = timed(lambda: kind(**run.options()).fit(data))

    cold = data.cold_mask
    if run.method == 'embedder':
        z, x = (
            model.transform(data, index=cold),
            data[min(key for key in data.keys() if key[0] == 'x')][cold],
        )
        scores = {
            name: 100 * clustering_scores(rows, data.y[cold])['nmi']
            for name, rows in (('cold_nmi', z), ('features_nmi', x))
        }
    else:
        right = (model.predict(data) == data.y)[data.test_mask]
        scores = {'cold_accuracy': 100 * float(right.float().mean())}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        'seconds': seconds,
        'peak_gb': peak * (1 if sys.platform == 'darwin' else 1024) / 1e9,
        **scores,
    }


def measure(run: Run) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context('spawn')) as pool:
        return pool.submit(fit, run).result()


if __name__ == '__main__':
    main(
        measure,
        datasets=['two-views'],
        methods=['embedder', 'classifier'],
        seeds=1,
        plot=['seconds', 'peak_gb'],
        log=True,
        sweep=('nodes', [10**4, 10**5, 10**6]),
    )
