from typing import Any

import torch
from torch import Tensor


class Buffers(torch.nn.Module):
    """Holds named tensors, as float32 or int64, and moves them with a model."""

    def __init__(self, **tensors: Any) -> None:
        super().__init__()
        for name, value in tensors.items():
            value = torch.as_tensor(value, device='cpu')
            self.register_buffer(
                name,
                value.float() if value.is_floating_point() else value.long(),
            )

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value.cpu() for name, value in self.named_buffers()}
