import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from torch_geometric_cold.data.arrays import to_numpy
from torch_geometric_cold.utils.files import (
    PathLike,
    load_tensors,
    save_tensors,
)

from .runtime import is_writer


def fingerprint(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(np.ascontiguousarray(to_numpy(tensor)).data)
    return digest.hexdigest()


class Checkpoint:
    """The file in which an unfinished fit keeps what it has prepared, and its
    last whole epoch.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.saved: dict[str, Any] = {}
        self.identity: dict[str, Any] = {}
        self.prepared: dict[str, Any] = {}
        if self.path.exists():
            saved = load_tensors(self.path, 'a checkpoint')
            if not isinstance(saved, dict) or 'identity' not in saved:
                raise ValueError(
                    f"'{self.path}' is not a checkpoint, and "
                    f"would be overwritten"
                )
            self.saved = saved

    @property
    def seed(self) -> int | None:
        return self.saved.get('identity', {}).get('seed')

    def claim(self, **identity: Any) -> None:
        """Names the fit, and refuses a file that another one left."""
        self.identity = identity
        other = [
            key
            for key, value in self.saved.get('identity', {}).items()
            if identity.get(key) != value
        ]
        if other:
            raise ValueError(
                f"The checkpoint '{self.path}' is from a fit "
                f"with other {' and '.join(other)}. Delete it, "
                f"or name another file"
            )

    def restore(self, parts: dict[str, Any]) -> dict[str, Any] | None:
        if not self.saved:
            return None
        for name, part in parts.items():
            part.load_state_dict(self.saved[name])
        return self.saved['state']

    def save(self, parts: dict[str, Any], state: dict[str, Any]) -> None:
        if is_writer():
            content = {name: part.state_dict() for name, part in parts.items()}
            content |= {'identity': self.identity, 'prepared': self.prepared}
            save_tensors(content | {'state': state}, self.path)

    def remove(self) -> None:
        if is_writer():
            self.path.unlink(missing_ok=True)
