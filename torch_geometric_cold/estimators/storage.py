"""The saved-model format: a :func:`torch.save` dict of tensors and one JSON
text that refers to them, which loads with :obj:`weights_only=True`.
"""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.utils.files import (
    PathLike,
    load_tensors,
    save_tensors,
)

from .migration import from_version_1, from_version_2

#: Version 3 adds to 2: tokenizers without neighbour tokens, a hash of each
#: whole row, tables without their zero rows, a regressor's link and trend,
#: paths to other nodes, encoders, character n-grams, further settings in
#: recipes, and for links their times, far features and named signals.
FORMAT_VERSION = 3
TENSOR, ROWS = '__tensor__', '__rows__'


def to_json(content: Any, state: dict[str, torch.Tensor] | None = None) -> str:
    """Moves any tensors to :obj:`state`, and leaves their keys in the text."""

    def plain(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and state is not None:
            value, item = value.detach().cpu(), {}
            if value.dim() == 2 and (rows := value.any(1)).float().mean() < 0.9:
                value, item = value[rows], {ROWS: plain(rows)}
            state[key := str(len(state))] = value
            return item | {TENSOR: key}
        if isinstance(value, np.generic | np.ndarray | torch.Tensor):
            return value.tolist()
        return vars(value) if dataclasses.is_dataclass(value) else str(value)

    def plain_keys(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            plain_scalar(key): plain_keys(part) for key, part in value.items()
        }

    return json.dumps(plain_keys(content), default=plain)


def save_model(path: PathLike, **header: Any) -> None:
    state: dict[str, torch.Tensor] = {}
    text = to_json(header, state)
    save_tensors(
        {'format_version': FORMAT_VERSION, 'header': text, 'state': state}, path
    )


def read_model_file(path: PathLike) -> dict[str, Any]:
    content = load_tensors(path, 'a saved model')
    if not isinstance(content, dict) or 'format_version' not in content:
        raise ValueError(f"'{path}' is not a saved model")
    if content['format_version'] not in (1, 2, FORMAT_VERSION):
        raise ValueError(
            f"'{path}' has format version {content['format_version']}, and "
            f"this release reads up to version {FORMAT_VERSION}. Upgrade the "
            f"package"
        )
    with reporting_damage(path):
        state = content['state']

        def with_tensors(item: dict[str, Any]) -> Any:
            if ROWS not in item:
                return state[item[TENSOR]] if TENSOR in item else item
            rows, value = item[ROWS], state[item[TENSOR]]
            table = value.new_zeros(len(rows), value.size(1))
            return table.index_put_((rows,), value)

        header = json.loads(content['header'], object_hook=with_tensors)
        if content['format_version'] == 1:
            return from_version_1(header, state)
        return (
            from_version_2(header) if content['format_version'] == 2 else header
        )


@contextmanager
def reporting_damage(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (
        json.JSONDecodeError,
        LookupError,
        TypeError,
        RuntimeError,
    ) as error:
        raise ValueError(
            f"'{path}' is damaged: its weights do not fit its settings"
        ) from error
