from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data.features import HOPS, Modality
from torch_geometric_cold.ops import (
    View,
    hop_mass,
    hop_means,
    mean_over,
    principal_basis,
    to_dense,
)
from torch_geometric_cold.utils import allocate

from .encoder import FeatureEncoder
from .rows import all_nodes, map_rows, read_batch, sparsify

#: The widest tokens for each kind of features. Wider ones are projected.
MAX_WIDTH = {'bag': 256, 'dense': 1024}
#: Tokens of more values than this are held in half precision.
HALF_ABOVE = 2**27
#: How much more than a node's own words its neighbours' steer a projection.
NEIGHBOR_WEIGHT = 3


def fit_scaler(
    modality: Modality,
    views: Sequence[View],
    project: bool,
    generator: Generator,
) -> FeatureEncoder:
    """Fits a scaler that projects wide features on the directions which
    neighbours share most, as those carry the classes.
    """

    def smooth(x: Tensor) -> Tensor:
        for _ in range(2):
            x = x + NEIGHBOR_WEIGHT * mean_over(view @ x for view in views)
        return x

    sample = modality.sample(generator)
    scaler = FeatureEncoder.fit(sample)
    size = MAX_WIDTH[scaler.kind]
    if project and modality.width > size:
        bag = scaler.kind == 'bag'
        if bag:
            sample = sparsify(modality, scaler).rows(all_nodes(modality))
        none = torch.zeros(len(sample), dtype=torch.bool, device=sample.device)
        scaler.project_on(
            principal_basis(
                scaler(sample, none), size, generator, smooth if bag else None
            )
        )
    return scaler


def scaled_rows(
    modality: Modality, scaler: FeatureEncoder, nodes: Tensor
) -> Tensor:
    """Some rows after the linear scaling, on the device of :obj:`nodes`."""

    def scaled(nodes: Tensor) -> Tensor:
        (rows,), missing = read_batch([modality], nodes, scaler.scale.device)
        return to_dense(scaler.linear(rows, ~missing[:, 0]))

    return map_rows(scaled, nodes, modality.width, scaler.out_width)


class HopTokens:
    """One modality's neighbour tokens after the linear scaling. They stay
    where the features are, and indexing puts some rows on the scaler's device.
    """

    def __init__(
        self,
        modality: Modality,
        scaler: FeatureEncoder,
        views: Sequence[View],
        num_hops: int,
    ) -> None:
        self.modality, self.scaler, self.num_hops = modality, scaler, num_hops
        device = modality.source.device
        self.given = modality.source_hops is not None
        if modality.source_hops is not None:
            if modality.source_hops.size(1) < num_hops:
                raise ValueError(
                    f"'{modality.name}{HOPS}' has fewer than {num_hops} hops"
                )
            # Centring a token takes the total weight of the rows in it.
            mass = modality.hop_mass()
            if mass is None:
                mass = hop_mass(views, modality.missing, num_hops)
            self.table = mass[:, :num_hops]
            return

        present = (~modality.missing).float().unsqueeze(1)
        shape = len(modality), num_hops, scaler.out_width
        half = torch.Size(shape).numel() > HALF_ABOVE
        self.table = allocate(
            shape, torch.bfloat16 if half else torch.float32, device, None
        )
        if scaler.basis is not None:
            projected = scaled_rows(modality, scaler, all_nodes(modality))
            hop_means(views, lambda part: projected[:, part], self.table)
        else:
            shift, scale = scaler.shift.to(device), scaler.scale.to(device)
            hop_means(
                views,
                lambda part: (
                    scale[part]
                    * (modality.columns(part).float() - present * shift[part])
                ),
                self.table,
            )

    def __getitem__(self, nodes: Tensor) -> Tensor:
        device = self.scaler.scale.device
        rows = self.table.index_select(0, nodes).to(device).float()
        if not self.given:
            return rows
        tokens = self.modality.hops(nodes)[:, : self.num_hops].to(device)
        return to_dense(self.scaler.linear(tokens, rows))


def hop_tokens_at(
    modality: Modality,
    scaler: FeatureEncoder,
    views: Sequence[View],
    num_hops: int,
    nodes: Tensor,
) -> Tensor:
    """Makes some nodes' tokens from their neighbourhoods alone."""

    def read(nodes: Tensor) -> Tensor:
        return scaled_rows(modality, scaler, nodes)

    return torch.stack(
        [
            mean_over(view.propagate_at(nodes, read, hop + 1) for view in views)
            for hop in range(num_hops)
        ],
        dim=1,
    )
