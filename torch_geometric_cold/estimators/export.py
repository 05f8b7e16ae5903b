import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_geometric_cold.data.features import MISSING, Modality
from torch_geometric_cold.data.tables.schema import HASH_WIDTH
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.encoder import ColumnLocator
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.ops import SparseMatrix, to_dense
from torch_geometric_cold.utils.files import PathLike, atomic_write

from .network import Network


class _Flat(torch.nn.Module):
    """Takes some modalities, each with its mask, as arguments of their own. The
    others are absent.
    """

    def __init__(self, network: Network, names: Sequence[str]) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu()
        self.encoders: Any = torch.nn.ModuleList(
            map(_narrowed, network.encoders.values())
        )
        self.count = len(names)

    def forward(self, *inputs: Tensor) -> Tensor:
        parts, lacking = [], torch.ones_like(inputs[1])
        for encoder in self.encoders[self.count :]:
            inputs += (
                lacking[:, None].float().expand(-1, encoder.width),
                lacking,
            )
        for encoder, x, mask in zip(
            self.encoders, inputs[::2], inputs[1::2], strict=True
        ):
            rows, absent = encoder.encode(x)
            parts.append((rows, absent | mask))
        rows = Rows.gather(parts)
        rows = self.network.with_trend(
            self.network.without_rare(rows.hide(rows.missing)),
            lambda i: self.encoders[i].select(inputs[2 * i], 'measurements'),
        )
        return self.network(rows)


def _narrowed(encoder: FeatureEncoder) -> FeatureEncoder:
    """Of hashed columns, ONNX takes only those that training met."""
    config = encoder.config()
    if encoder.width == HASH_WIDTH:
        used = encoder.used_columns.cpu()
        config['width'] = len(used)
        for kind, ids in config['columns'].items():
            config['columns'][kind] = torch.searchsorted(used, ids)
    encoder = FeatureEncoder.from_config(config)
    for kind in encoder.blocks:  # Which cannot be worked out while tracing.
        encoder.index(kind)
    return encoder


def _input_type(encoder: FeatureEncoder) -> torch.dtype:
    blocks = encoder.blocks
    exact = 'measurements' in blocks and blocks['measurements'].needs_float64
    return torch.float64 if exact else torch.float32


def onnx_inputs(
    network: Network, names: Sequence[str], modalities: Sequence[Modality]
) -> dict[str, np.ndarray]:
    out = {}
    for modality, encoder in zip(
        modalities[: len(names)], network.encoders.values(), strict=False
    ):
        x = modality.rows(slice(0, len(modality))).to(encoder.device)
        if isinstance(x, SparseMatrix) and encoder.width == HASH_WIDTH:
            used = encoder.used_columns
            x = x.select_columns(ColumnLocator(used, x.width)(x.col), len(used))
        x = to_dense(x).to('cpu', _input_type(encoder))
        out[modality.name] = x.numpy().copy()
        out[modality.name + MISSING] = modality.missing.cpu().numpy().copy()
    return out


def export_onnx(
    network: Network,
    names: Sequence[str],
    path: PathLike,
    metadata: Mapping[str, str],
) -> None:
    flat, example = _Flat(network, names).eval(), {}
    for name, encoder in zip(names, flat.encoders, strict=False):
        example[name] = torch.ones(3, encoder.width, dtype=_input_type(encoder))
        example[name + MISSING] = torch.zeros(3, dtype=torch.bool)
    nodes = torch.export.Dim('nodes')
    program = torch.onnx.export(
        flat,
        tuple(example.values()),
        input_names=list(example),
        output_names=[network.output_name],
        dynamic_shapes=(({0: nodes},) * len(example),),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:  # Holds this machine's source paths.
        node.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    with atomic_write(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
