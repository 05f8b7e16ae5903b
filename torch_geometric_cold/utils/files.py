import os
import pickle
import secrets
import shutil
import socket
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

import psutil
import torch
from torch.utils.serialization import config

PathLike = str | os.PathLike


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path that replaces :obj:`path` once it is whole, with
    the old file's mode.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name tells whose file it is, so that those of dead processes can go.
    host = crc32(socket.gethostname().encode())
    for old in path.parent.glob(f'.{host:08x}-*-*.partial'):
        if not psutil.pid_exists(int(old.name.split('-')[1])):
            old.unlink(missing_ok=True)
    scratch = path.with_name(
        f'.{host:08x}-{os.getpid()}-{secrets.token_hex(4)}.partial'
    )
    try:
        scratch.touch(0o600 if path.exists() else 0o666)
        yield scratch
        with scratch.open('rb+') as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def save_tensors(content: Any, path: PathLike, verify: bool = False) -> None:
    """Writes atomically.

    Args:
        verify: Whether to keep the old file unless the new one would load.
    """
    with atomic_write(path) as scratch:
        checksums = config.patch({'save.compute_crc32': True})  # type: ignore[attr-defined]
        with scratch.open('wb') as file, checksums:
            try:
                torch.save(content, file)
            except (
                RuntimeError
            ) as error:  # Under which torch hides a full disk.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise
        if verify:
            try:
                _load(scratch, mmap=True)
            except pickle.UnpicklingError as error:
                raise ValueError(
                    f"'{path}' was not written: it would hold objects that are "
                    f"never loaded. Keep to tensors, numbers, text and lists"
                ) from error


def load_tensors(path: PathLike, kind: str) -> Any:
    """Reads a :func:`torch.save` file of tensors and plain containers, and
    refuses anything that would run code.
    """
    with open(path, 'rb') as file:
        try:
            # Torch skips the archive's checksums, and trusts sparse indices.
            if zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as archive:
                    # A program may have told torch to write none.
                    summed = any(part.CRC for part in archive.infolist())
                    if summed and archive.testzip() is not None:
                        raise zipfile.BadZipFile("Bad checksum")
            file.seek(0)
            with torch.sparse.check_sparse_tensor_invariants():
                return _load(file, mmap=False)
        except Exception as error:
            raise ValueError(
                f"'{path}' is not {kind}: it is truncated or damaged, or it "
                f"holds pickled objects, which are never loaded"
            ) from error


def _load(source: Any, mmap: bool) -> Any:
    with warnings.catch_warnings():  # That check is wanted.
        warnings.filterwarnings('ignore', 'Validating sparse tensor')
        return torch.load(source, 'cpu', weights_only=True, mmap=mmap)
