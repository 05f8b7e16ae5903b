"""Goes on from a fitted network, and keeps what the old rows taught it.

Whatever is new in the data gets inputs of its own, whose weights start at zero,
so the network first answers as it did. Training then rehearses the words that
the new data lacks.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import MAX_WORDS
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.ops import BlockMatrix
from torch_geometric_cold.training.loop import Batch, Objective, Record
from torch_geometric_cold.utils import move_all

from .network import Network


def extended_config(
    network: Network, warm: Subgraph, generator: Generator
) -> tuple[dict[str, Any], list[FeatureEncoder]]:
    """Returns a copy of a network's config with encoders that also read what is
    new in :obj:`warm`, and those encoders.
    """
    if warm.inputs.keys() != network.encoders.keys():
        raise ValueError(
            f"'warm_start' needs values in all of the modalities and relations "
            f"{list(network.encoders)}, and in no others (got values in "
            f"{list(warm.inputs)}). Fit with 'warm_start=False'"
        )
    config, encoders = copy.deepcopy(move_all(network.config(), 'cpu')), []
    for name, encoder in network.encoders.items():
        rows = warm.inputs[name].sample(generator)
        encoders.append(encoder.extended(rows, MAX_WORDS))
        config['encoders'][name] = encoders[-1].config()
    return config, encoders


def with_zero_rows(
    weight: Tensor, old: Sequence[FeatureEncoder], new: Sequence[FeatureEncoder]
) -> Tensor:
    """Takes a row for each output of the :obj:`old` encoders, and perhaps a
    bias after them, and adds one for each further output of the :obj:`new`.
    """
    parts = []
    for before, after in zip(old, new, strict=True):
        for kind, block in after.blocks.items():
            size = before.blocks[kind].out_width if kind in before.blocks else 0
            added = block.out_width - size
            parts.append(F.pad(weight[:size], (0, 0, 0, added)))
            weight = weight[size:]
    return torch.cat([*parts, weight])


class Rehearsal(Objective):
    """Adds pseudo-rehearsal (Robins 1995) to an objective. Some of a batch's
    words give way to ones that only the old rows had, and on those rows the
    network is held to what it said before training.
    """

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective, self.nodes = objective, objective.nodes
        self.network = objective.network
        #: For a bag, each absent word's share of all words, summed up.
        self.chances: dict[int, Tensor] = {}
        for i, modality in enumerate(objective.modalities):
            if 'bag' in modality.encoder.blocks:
                share = (-modality.encoder.blocks['bag'].rarity).softmax(0)
                share = share * (modality.word_counts() == 0)
                if bool(share.any()):
                    self.chances[i] = share.cumsum(0).to(self.network.device)
        if self.chances:
            self.earlier = copy.deepcopy(self.network).eval()
            self.earlier.requires_grad_(False)

    def validate(self) -> Record:
        return self.objective.validate()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        terms, network = self.objective(batch), self.network
        if not self.chances:
            return terms
        rows, changed = read_rows(self.objective.modalities, batch.nodes), False
        rows = rows.to(network.device)
        for i, chance in self.chances.items():
            bag: Any = rows.features[i].blocks[-1]
            draw = torch.empty_like(bag.value).uniform_(generator=batch.dropout)
            word = torch.searchsorted(chance, draw, right=True)
            swapped = word < len(chance)
            changed = changed | (bag.sum_rows(swapped.float()) > 0)
            bag = replace(bag, col=word.where(swapped, bag.col), twin=None)
            rows.features[i] = BlockMatrix([*rows.features[i].blocks[:-1], bag])
        # Both without noise.
        drift = network.eval().without_unit(rows) - self.earlier.without_unit(
            rows
        )
        network.train()
        return terms | {'rehearsal': (drift.square().sum(1) * changed).mean()}
