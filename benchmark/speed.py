"""Times each transform, module and prediction call beside its baseline, in
float32, on a 'small' and a 'large' input. Needs a quiet machine.
"""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch_geometric.transforms as T
from torch_geometric.nn import GCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import WITH_TORCH_SPARSE

from baselines import plain
from baselines.dense import DenseNTSFormer
from experiment import Run, main
from protocol import paper_settings
from synthetic_table import TABLE_FEATURES, synthetic_table
from timing import best_times, compare, peak_rates, share_of_peak
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
)
from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.nn import CoCoMG, NTSFormer
from torch_geometric_cold.ops.dense import cpu_has_bfloat16
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    ConsensusTarget,
    EdgeNoise,
    EncodeFeatures,
    HideModalities,
    HighOrderProximity,
    MultiHopTokens,
    SoftLabels,
)

#: A transform's time swings with the state of the system's free memory, so it
#: gets more rounds.
TRANSFORM_SECONDS = 3


def size(run: Run, small: int, large: int) -> int:
    return {'quick': min(small, 200), 'small': small, 'large': large}[
        run.dataset
    ]


def one_view(run: Run, large: int, width: int = 1) -> Any:
    data = synthetic_graph(size(run, 5000, large), 5, 1, {'x': width})
    del data.edge_type
    return data.to(run.device)


def transform_times(run: Run, data: Any, ours: Any, theirs: Any) -> list[float]:
    return best_times(
        lambda: ours(data),
        lambda: theirs(data),
        budget=0 if run.quick else TRANSFORM_SECONDS,
    )


def tokens(run: Run) -> dict[str, float]:
    data = one_view(run, 200_000, 256)
    ours, theirs = transform_times(run, data, MultiHopTokens(2), T.SIGN(2))
    moved = 2 * 4 * 256 * (data.num_edges + 2 * data.num_nodes)
    return compare(
        ours,
        theirs,
        percent_of_peak=100 * moved / ours / peak_rates(run.device)[1],
    )


def tokens_by_torch_sparse(run: Run) -> dict[str, float]:
    if not WITH_TORCH_SPARSE:
        return {}
    data = one_view(run, 200_000, 256)

    def theirs() -> torch.Tensor:
        adj = gcn_norm(T.ToSparseTensor()(data).adj_t)
        first = adj @ data.x
        return torch.stack([first, adj @ first], dim=1)

    return compare(*best_times(lambda: MultiHopTokens(2)(data), theirs))


def transform(large: int, ours: Any, theirs: Any, run: Run) -> dict[str, float]:
    return compare(*transform_times(run, one_view(run, large), ours, theirs))


def hide(run: Run) -> dict[str, float]:
    data = synthetic_graph(
        size(run, 5000, 10**6), 5, 1, {'x_a': 1, 'x_b': 1}, 1
    )
    data = ColdStartSplit()(data.to(run.device))
    return {'ms': 1e3 * best_times(lambda: HideModalities()(data), budget=1)[0]}


def cocomg_step(run: Run) -> dict[str, float]:
    """ACM's settings, and features as wide and as sparse."""
    data, settings = (
        synthetic_graph(size(run, 3000, 6000), 3, 2, {'x': 1870}),
        paper_settings('ACM'),
    )
    data.x = (data.x > 1.7).float()
    x, ws = plain.cocomg_inputs(data, 3, run.device)
    model, sparse = CoCoMG(1870, num_views=2).to(run.device), x.to_sparse()
    step = plain.stepper(
        model,
        lambda: plain.cocomg_objective(model.loss(model(sparse), ws), settings),
        0.005,
    )
    ours, theirs = best_times(step, plain.cocomg_step(x, ws, settings)[1])
    return compare(ours, theirs, **share_of_peak(step, ours, run.device))


def ntsformer_inputs(run: Run) -> tuple[list[Any], list[Any]]:
    """Both models, and a batch in which a third lacks each modality."""
    count = size(run, 128, 1024)
    with torch.device(run.device):
        missing = torch.arange(count)[:, None] % 3 == torch.arange(2)
        return (
            [kind([768, 768], 512, 20) for kind in (NTSFormer, DenseNTSFormer)],
            [
                list(torch.randn(2, count, 768)),
                list(torch.randn(2, count, 2, 768)),
                missing,
                torch.randint(20, (count,)),
            ],
        )


def ntsformer_step(run: Run) -> dict[str, float]:
    (fast, dense), batch = ntsformer_inputs(run)
    batch[2] = batch[2] & False  # Training hides its own.
    step = functools.partial(plain.ntsformer_step(fast), *batch)
    ours, theirs = best_times(
        step, functools.partial(plain.ntsformer_step(dense), *batch), budget=6
    )
    return compare(ours, theirs, **share_of_peak(step, ours, run.device))


def ntsformer_variant(run: Run) -> dict[str, float]:
    """The training step in bfloat16, or compiled, against the usual one."""
    (model, _), batch = ntsformer_inputs(run)
    usual = functools.partial(plain.ntsformer_step(model), *batch)
    if 'bfloat16' in run.method:
        if run.device == 'cpu' and not cpu_has_bfloat16():
            return {}
        other = torch.autocast(torch.device(run.device).type, torch.bfloat16)(
            usual
        )
    elif run.quick:
        return {}
    else:
        other = functools.partial(
            plain.ntsformer_step(torch.compile(model)), *batch
        )
        other()
    return compare(*best_times(other, usual, budget=5))


def same_kernel(case: Any, run: Run) -> dict[str, float]:
    """Both sides on the same matrix kernel, as on most processors."""
    if run.device != 'cpu':
        return {}
    with mock.patch('torch_geometric_cold.ops.dense.convolution_wins', bool):
        return case(run)


@torch.no_grad()
def ntsformer_inference(run: Run) -> dict[str, float]:
    models, (xs, _, missing, _) = ntsformer_inputs(run)
    missing = missing & ('thirds' in run.method)
    calls = [
        functools.partial(model.eval(), xs, None, missing) for model in models
    ]
    ours, theirs = best_times(*calls)
    return compare(ours, theirs, **share_of_peak(calls[0], ours, run.device))


def prediction(kind: Any, how: str, run: Run) -> dict[str, float]:
    """One node ('small') or 10,000. ONNX Runtime is set against torch."""
    data = synthetic_graph(size(run, 2000, 10_000))
    model = kind(**run.options(epochs=1)).fit(data)
    predict = getattr(model, 'predict_proba', None) or model.transform
    index = torch.arange(size(run, 1, 10_000))
    nodes = {name: data[name][index] for name in ('x_text', 'x_image')}
    if how == 'edges':
        graph = Graph(data)
        return {
            'ms': 1e3
            * best_times(
                lambda: predict(graph, use_edges=True, index=index), budget=1
            )[0]
        }
    if run.quick:
        return {'ms': 1e3 * best_times(lambda: predict(nodes), budget=0)[0]}

    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        model.export_onnx(Path(folder) / 'model.onnx')
        session = onnxruntime.InferenceSession(Path(folder) / 'model.onnx')
    feed = {name: x.numpy() for name, x in nodes.items()}
    feed |= {f'{name}_missing': np.zeros(len(index), bool) for name in nodes}
    # In turns, each would wait for the other's spinning threads.
    return compare(
        *best_times(lambda: session.run(None, feed), budget=1),
        *best_times(lambda: predict(nodes), budget=1),
    )


def transform_against_gcn(use_edges: bool, run: Run) -> dict[str, float]:
    """All of ACM from its features as they are stored. The GCN, of the same
    widths, has the smaller view alone.
    """
    if run.dataset == 'small':
        return {}
    data = replace(run, dataset='ACM').graph()
    graph = Graph(data)
    x = torch.cat([m.source for m in graph.modalities.values()], dim=1).to(
        run.device
    )
    edges = min(
        (path[0].edges for path in graph.paths.values()),
        key=lambda e: len(e.source),
    )
    index = edges.edge_index().to(run.device)
    model = ColdStartEmbedder(**run.options(epochs=1)).fit(data)
    gcn = GCN(x.size(1), 256, 2, 64).to(run.device).eval()
    return compare(
        *best_times(
            lambda: model.transform(data, use_edges=use_edges),
            torch.no_grad()(lambda: gcn(x, index)),
        )
    )


def raw_rows(kind: Any, run: Run) -> dict[str, float]:
    """One row of a table ('small') or 10,000, with known relations."""
    table = synthetic_table(size(run, 10_000, 10_000))
    data = from_table(
        table, TABLE_FEATURES, label='genre', relations=['author', 'readers']
    )
    model, rows = (
        kind(**run.options(epochs=1)).fit(data),
        table[: size(run, 1, 10_000)],
    )
    return {
        'ms': 1e3 * best_times(lambda: model.predict_frame(rows), budget=1)[0]
    }


def read_table(as_text: bool, run: Run) -> dict[str, float]:
    """10,000 rows ('small') or a million, typed or as a CSV holds them."""
    table = synthetic_table(size(run, 10_000, 10**6))
    table = table.astype(str) if as_text else table
    options: Any = {'label': 'genre', 'relations': ['author', 'readers']}
    (seconds,) = best_times(
        lambda: from_table(table, TABLE_FEATURES, **options), budget=0
    )
    return {'ms': 1e3 * seconds}


def learned_transform(transform: Any, run: Run) -> dict[str, float]:
    data = ColdStartSplit(num_labeled=0.2)(one_view(run, 200_000, 128))
    return {'ms': 1e3 * best_times(lambda: transform(data), budget=0)[0]}


CASES = {
    'transform of ACM / GCN': functools.partial(transform_against_gcn, False),
    'transform of ACM with edges / GCN': functools.partial(
        transform_against_gcn, True
    ),
    'predict_frame, classes': functools.partial(raw_rows, ColdStartClassifier),
    'predict_frame, links': functools.partial(raw_rows, ColdStartLinkPredictor),
    'from_table': functools.partial(read_table, False),
    'from_table, all text': functools.partial(read_table, True),
    'EncodeFeatures': functools.partial(learned_transform, EncodeFeatures()),
    'SoftLabels': functools.partial(learned_transform, SoftLabels()),
    'ConsensusTarget': functools.partial(learned_transform, ConsensusTarget()),
    'MultiHopTokens / SIGN': tokens,
    'MultiHopTokens / torch-sparse': tokens_by_torch_sparse,
    'HighOrderProximity / TwoHop': functools.partial(
        transform, 200_000, HighOrderProximity(), T.TwoHop()
    ),
    'ColdStartSplit / subgraph': functools.partial(
        transform, 10**6, ColdStartSplit(), plain.cold_start_split
    ),
    'EdgeNoise / negative_sampling': functools.partial(
        transform,
        10**6,
        EdgeNoise(0.5),
        lambda data: plain.edge_noise(data, 0.5),
    ),
    'HideModalities': hide,
    'CoCoMG exact step / plain': cocomg_step,
    'NTSFormer step / plain': ntsformer_step,
    'NTSFormer step, bfloat16 / float32': ntsformer_variant,
    'NTSFormer step, compiled / eager': ntsformer_variant,
    'NTSFormer inference / plain': ntsformer_inference,
    'NTSFormer inference, hidden in thirds / plain': ntsformer_inference,
    'CoCoMG exact step, same kernel': functools.partial(
        same_kernel, cocomg_step
    ),
    'NTSFormer step, same kernel': functools.partial(
        same_kernel, ntsformer_step
    ),
    'NTSFormer inference, same kernel': functools.partial(
        same_kernel, ntsformer_inference
    ),
    'ONNX / transform': functools.partial(
        prediction, ColdStartEmbedder, 'onnx'
    ),
    'ONNX / predict_proba': functools.partial(
        prediction, ColdStartClassifier, 'onnx'
    ),
    'transform with edges': functools.partial(
        prediction, ColdStartEmbedder, 'edges'
    ),
    'predict_proba with edges': functools.partial(
        prediction, ColdStartClassifier, 'edges'
    ),
}

if __name__ == '__main__':
    main(
        lambda run: CASES[run.method](run),
        datasets=['small', 'large'],
        methods=list(CASES),
        seeds=1,
        plot=['speedup', 'ms'],
        log=True,
    )
