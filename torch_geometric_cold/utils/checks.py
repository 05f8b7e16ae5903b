from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real

import torch


def cpu_by_default() -> AbstractContextManager:
    """Sets aside the caller's default device, since masks and draws are made
    on the CPU.
    """
    if torch.get_default_device().type == 'cpu':
        return nullcontext()
    return torch.device('cpu')


def require_at_least(least: int, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(
                f"'{name}' must be an integer of at least "
                f"{least} (got {value!r})"
            )


def require_share(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise ValueError(
                f"'{name}' must lie between 0 and 1 (got {value!r})"
            )


def require_choice(choices: Collection[object], **values: object) -> None:
    for name, value in values.items():
        if value not in choices:
            raise ValueError(
                f"'{name}' must be one of {list(choices)} (got {value!r})"
            )
