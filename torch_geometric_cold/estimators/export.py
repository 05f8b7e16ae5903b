import copy
from collections.abc import Mapping

import torch
from torch import Tensor

from torch_geometric_cold.data.features import MISSING
from torch_geometric_cold.utils.files import PathLike, atomic_write

from .network import Network


class _Flat(torch.nn.Module):
    """Takes each modality and then its mask as arguments of their own."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Tensor:
        xs, masks = inputs[::2], inputs[1::2]
        return self.network(
            [
                x.masked_fill(mask.unsqueeze(1), 0.0)
                for x, mask in zip(xs, masks, strict=True)
            ],
            torch.stack(masks, dim=1),
        )


def export_onnx(
    network: Network, path: PathLike, metadata: Mapping[str, str]
) -> None:
    example = {}
    for name, width in network.widths.items():
        example[name] = torch.ones(3, width)
        example[name + MISSING] = torch.zeros(3, dtype=torch.bool)
    nodes = torch.export.Dim('nodes')
    program = torch.onnx.export(
        _Flat(copy.deepcopy(network).cpu()).eval(),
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
