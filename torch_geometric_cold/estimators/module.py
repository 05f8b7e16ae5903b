"""A fitted estimator as a differentiable module in PyG's calling convention."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing

from torch_geometric_cold.data.arrays import keeping_gradients
from torch_geometric_cold.data.features import modality_key, modality_names


class EdgeMask(MessagePassing):
    """Passes a one along each edge. PyG's explainers mask the messages of any
    :class:`MessagePassing` layer, so the result is their mask.
    """

    def forward(self, edge_index: Tensor) -> Tensor:
        edges = torch.arange(edge_index.size(1), device=edge_index.device)
        ones = torch.ones(len(edges), 1, device=edges.device)
        return self.propagate(edges.expand(2, -1), x=ones)[:, 0]


class ColdStartModule(torch.nn.Module):
    """What :meth:`to_module` returns: a copy of the fitted network, feature
    encoders included, in evaluation mode.
    """

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.network = copy.deepcopy(estimator.network_).for_fine_tuning()
        self.estimator = copy.copy(estimator)
        self.estimator.network_ = self.network
        self.estimator.seen_ = None  # Large, and only a report reads it.
        types = ('__'.join(key) for key, _ in estimator.reach_.edge_types)
        names = (
            ['']
            if estimator.node_type_ is None
            else [*types, *estimator.views_]
        )
        self.edge_masks = torch.nn.ModuleDict(
            {
                _layer_name(name): EdgeMask()
                for name in names
                if ', ' not in name
            }
        )
        self.eval()

    def forward(
        self,
        x: Any,
        edge_index: Any = None,
        edge_weight: Any = None,
        **attributes: Any,
    ) -> Tensor:
        """Returns a row for each target node: log-probabilities of classes,
        logits of tags, a number, or an embedding. With edges it is the result
        of :obj:`use_edges=True`, and without them the cold one.

        Args:
            x: A matrix or a dict of modalities, or an :obj:`x_dict` of either.
                Or a whole graph, such as a loader's batch.
            edge_index: A tensor, or an :obj:`edge_index_dict`.
            edge_weight: Likewise.
            attributes: Further ones of the target nodes or of a flat graph,
                such as :obj:`x_missing`, :obj:`num_nodes` or :obj:`edge_type`.
        """
        model = self.estimator
        data = copy.copy(x) if isinstance(x, Data | HeteroData) else None
        if data is None:
            data = self._graph(x, edge_index, edge_weight, attributes)
        stores = [s for s in data.edge_stores if {'edge_index', 'adj_t'} & {*s}]
        for store in stores:
            name = _layer_name('__'.join(store._key or ()))
            if name in self.edge_masks and self.edge_masks[name].explain:
                mask = self.edge_masks[name](store.edge_index)
                store.edge_weight = mask * store.get('edge_weight', 1.0)
        # An explainer wants a gradient for each of its masks, read or not.
        given = [
            v for store in data.stores for v in store.values() if _is_learned(v)
        ]
        with keeping_gradients():
            if stores and isinstance(data, HeteroData):
                data = model.reach_.with_mirrors(data)
            use_edges = bool(stores) and self.network.reads_edges
            out = model._compute(model._read(data), use_edges, None)
        zero = sum(value.flatten()[:0].sum() for value in given)
        return self.network.logits(out) + zero

    def _graph(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Any,
        attributes: dict[str, Any],
    ) -> Data | HeteroData:
        target, reach = self.estimator.node_type_, self.estimator.reach_
        own = modality_names(self.network.widths)

        def modalities(x: Any, names: list[str]) -> dict[str, Any]:
            if isinstance(x, Mapping):
                return {modality_key(name): part for name, part in x.items()}
            return {names[0] if len(names) == 1 else 'x': x}

        if target is None:
            if isinstance(edge_index, Mapping):
                raise TypeError(
                    "The model was fitted on a 'Data' graph. Call it with "
                    "'(x, edge_index)', not with dicts by type"
                )
            edges = {'edge_index': edge_index, 'edge_weight': edge_weight}
            return Data(**modalities(x, own), **edges, **attributes)

        if not isinstance(x, Mapping) or {*map(modality_key, x)} & {*own}:
            x = {target: x}
        if isinstance(edge_index, Tensor):
            types = [key for key, _ in reach.edge_types]
            if len(types) != 1:
                raise TypeError(
                    f"The model has the views {self.estimator.views_}. Call it "
                    f"with '(x_dict, edge_index_dict)'"
                )
            edge_index, edge_weight = (
                {types[0]: edge_index},
                {types[0]: edge_weight},
            )
        data = HeteroData()
        for name, part in x.items():
            read = {
                p.modality
                for p in reach.paths
                if p.end == name and p.reads_features
            }
            data[name].update(
                modalities(part, own if name == target else [*read])
            )
        data[target].update(attributes)
        for key, index in (edge_index or {}).items():
            data[key].edge_index = index
            data[key].edge_weight = (edge_weight or {}).get(key)
        return data


def _layer_name(name: str) -> str:
    return name.replace('.', '#') or 'edges'


def _is_learned(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.requires_grad
        and not value.is_sparse
    )
