"""MLP and GCN encoders of 1 to 19 layers, under the paper's loss."""

import torch
from torch_geometric.nn import GCN

from baselines.common import fit
from baselines.embedders import WIDTH, Problem
from baselines.plain import cocomg_objective
from experiment import Run, main
from protocol import embedding_scores, labelled_graph, paper_settings
from torch_geometric_cold.nn import CoCoMG


def measure(run: Run) -> dict[str, float]:
    data = labelled_graph(run)
    problem = Problem(data, run)
    x, adjs = problem.x, problem.adjs
    proximities = [adj @ (adj @ adj.to_dense()) for adj in adjs]
    model = CoCoMG(x.size(1), [WIDTH] * run.value, len(adjs), dropout=0.0)
    gcns = torch.nn.ModuleList(
        GCN(x.size(1), WIDTH, run.value, act='gelu', normalize=False)
        for _ in adjs
    )
    encoder = (model if run.method == 'MLP' else gcns).to(run.device)

    def encode() -> torch.Tensor:
        if run.method == 'MLP':
            return model(x)
        return torch.stack(
            [gcn(x, adj) for gcn, adj in zip(gcns, adjs, strict=True)]
        )

    def loss() -> torch.Tensor:
        rows = torch.randperm(len(x), device=x.device)[:256]
        terms = model.loss(encode(), [w[rows] for w in proximities], rows=rows)
        return cocomg_objective(terms, paper_settings(run.dataset))

    fit(encoder, loss, run.epochs(60), lr=0.002)
    return embedding_scores(encode().mean(0), data)


if __name__ == '__main__':
    main(
        measure,
        datasets=['ACM'],
        methods=['MLP', 'GCN'],
        seeds=1,
        plot=['macro_f1'],
        sweep=('layers', [1, 3, 7, 11, 15, 19]),
    )
