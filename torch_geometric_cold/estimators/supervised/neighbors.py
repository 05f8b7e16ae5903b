"""Predicts nodes that have edges, reading only their neighbourhoods."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.estimators.inference import stream
from torch_geometric_cold.ops import View

from .network import SupervisedNetwork


def predict_with_edges(
    network: SupervisedNetwork,
    modalities: Sequence[Modality],
    views: Mapping[str, View],
    index: Tensor,
) -> Tensor:
    """Returns the teacher's prediction. A network with an :obj:`edge_blend`
    averages it with the cold one plus the neighbours' linear predictions.
    """
    blend, device = network.edge_blend, network.device
    bases = [tokenizer.hop_basis(device) for tokenizer in network.tokenizers]
    widths = [tokenizer.hop_width for tokenizer in network.tokenizers]

    def message(nodes: Tensor) -> Tensor:
        rows = network.encode(modalities, nodes)
        parts = [
            x.project(basis)
            for x, basis in zip(rows.features, bases, strict=True)
        ]
        if blend is not None:
            guess = network.task.predict(network.linear_scores(rows))
            parts += [
                network.task.difference(guess, blend['prior'].to(device)),
                torch.ones_like(guess[:, :1]),
            ]
        return torch.cat(parts, dim=1)

    def read(nodes: Tensor) -> Tensor:
        return stream(
            network, lambda part: message(nodes[part]), len(nodes), nodes.device
        )

    hops = torch.zeros(
        len(index), network.model.num_hops, sum(widths), device=index.device
    )
    votes = hops.new_zeros(len(index), network.model.out_channels)
    for name, view in views.items():
        for hop, state in enumerate(view.powers_at(index, read, hops.size(1))):
            hops[:, hop] += state[:, : sum(widths)] / len(views)
            if blend is not None and name in blend['views']:
                mean = state[:, sum(widths) : -1] / (state[:, -1:] + 1e-12)
                votes += blend['views'][name][hop] * mean

    def predict(part: slice) -> Tensor:
        rows = network.encode(modalities, index[part])
        near = network.hop_tokens(hops[part].split(widths, dim=2))
        out = network.model(network.own_tokens(rows), near, rows.missing)
        if blend is None:
            return network.finish(out.teacher, rows)
        scores = blend['own'] * (
            network.with_linear(out.student, rows) + votes[part].to(device)
        )
        return network.finish(scores.lerp(out.teacher, blend['teacher']), rows)

    return stream(network, predict, len(index), index.device)
