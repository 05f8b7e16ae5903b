"""The saved-model format: a :func:`torch.save` dict of tensors and one JSON
text, which loads with :obj:`weights_only=True`.
"""

import json
from typing import Any

import numpy as np
import torch

from torch_geometric_cold.features.encoder import FeatureEncoder
from torch_geometric_cold.utils.files import (
    PathLike,
    load_tensors,
    save_tensors,
)

from .network import Network

FORMAT_VERSION = 1


def to_json(content: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray | torch.Tensor):
            return value.tolist()
        return str(value)

    return json.dumps(content, default=plain)


def save_model(path: PathLike, network: Network, **header: Any) -> None:
    header['arguments'] = network.arguments
    header['scalers'] = {
        name: scaler.arguments()
        for name, scaler in zip(network.widths, network.scalers, strict=True)
    }
    state = {key: value.cpu() for key, value in network.state_dict().items()}
    save_tensors(
        {
            'format_version': FORMAT_VERSION,
            'header': to_json(header),
            'state': state,
        },
        path,
    )


def load_model(
    path: PathLike, network_class: type[Network]
) -> tuple[Network, dict[str, Any]]:
    content = load_tensors(path, 'a saved model')
    if not isinstance(content, dict) or 'format_version' not in content:
        raise ValueError(f"'{path}' is not a saved model")
    if content['format_version'] != FORMAT_VERSION:
        raise ValueError(
            f"'{path}' has format version {content['format_version']}, and "
            f"this release reads version {FORMAT_VERSION}. Upgrade the package"
        )
    try:
        header = json.loads(content['header'])
        if header['output'] != network_class.output_name:
            raise ValueError(
                f"'{path}' holds a '{header['estimator']}'. Load it "
                "with that class"
            )
        with torch.device('meta'):
            scalers = {
                name: FeatureEncoder(*arguments)
                for name, arguments in header['scalers'].items()
            }
        network = network_class(scalers, header['arguments'], None)
        network.load_state_dict(content['state'], assign=True)
    except (json.JSONDecodeError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"'{path}' is damaged: its weights do not fit its settings"
        ) from error
    return network.eval(), header
