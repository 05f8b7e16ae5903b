import os
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

PathLike = str | os.PathLike


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that replaces :obj:`path` once it is whole."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f'.{secrets.token_hex(8)}.partial')
    try:
        yield scratch
        with scratch.open('rb+') as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_tensors(content: Any, path: PathLike) -> None:
    with atomic_write(path) as scratch, scratch.open('wb') as file:
        torch.save(content, file)


def load_tensors(path: PathLike, kind: str) -> Any:
    """Reads a :func:`torch.save` file of tensors and plain containers, and
    refuses anything that would run code.
    """
    with open(path, 'rb') as file:
        try:
            # Torch skips the archive's checksums, and trusts sparse indices.
            if zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as archive:
                    if archive.testzip() is not None:
                        raise zipfile.BadZipFile("Bad checksum")
            file.seek(0)
            with torch.sparse.check_sparse_tensor_invariants():
                return torch.load(file, 'cpu', weights_only=True)
        except Exception as error:
            raise ValueError(
                f"'{path}' is not {kind}: it is truncated or damaged, or it "
                f"holds pickled objects, which are never loaded"
            ) from error
