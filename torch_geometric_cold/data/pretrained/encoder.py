"""Loads a pretrained model, by its Hugging Face name or from a folder."""

import functools
import hashlib
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torch_geometric_cold.utils import cpu_by_default

#: The inputs whose outputs tell one encoder from another.
PROBE_TEXT = 'Déjà vu: 42 quick brown FOXES jump over the lazy dog in 東京!'
PROBE_SIZE = 224
#: So many of those outputs are saved.
CHECK_WIDTH = 64


class Encoder:
    """A model that turns text or images into float32 rows. It runs on the GPU
    if there is one, and never runs code that comes with the weights.

    Args:
        revision: The commit on Hugging Face, or the hash of a folder's files.
    """

    def __init__(self, source: str, revision: str) -> None:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Pooling
        from sentence_transformers.util import is_sentence_transformer_model

        self.revision = revision
        commit = None if Path(source).is_dir() else revision
        with cpu_by_default(), _without_pooling_notice():
            model = SentenceTransformer(
                source,
                revision=commit,
                device='cuda' if torch.cuda.is_available() else 'cpu',
                trust_remote_code=False,
                model_kwargs={'dtype': torch.float32},
            )
        # A bare vision Transformer sums up an image in its class token, where
        # sentence-transformers would take the mean of the patches.
        if any('cls_token' in name for name in model.state_dict()):
            if not is_sentence_transformer_model(source, revision=commit):
                model[1] = Pooling(model.get_embedding_dimension(), 'cls')
        self.model, self.media = model.float(), model.modalities
        self.batch_size = 32 if model.device.type == 'cpu' else 128
        self._probed: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()  # A tokenizer serves one thread at once.

    def __call__(self, medium: str, inputs: Sequence[Any]) -> np.ndarray:
        """Takes strings for ``'text'``, and Pillow's images for ``'image'``."""
        if len(self.media) > 1:  # Or it would fetch text that looks like a URL.
            inputs = [{medium: value} for value in inputs]
        in_float32 = torch.autocast(self.model.device.type, enabled=False)
        with self._lock, in_float32, cpu_by_default():
            return self.model.encode(
                inputs, batch_size=self.batch_size, show_progress_bar=False
            )

    def probe(self, medium: str) -> np.ndarray:
        """Returns the output for a fixed input."""
        if medium not in self._probed:
            value = PROBE_TEXT if medium == 'text' else _probe_image()
            self._probed[medium] = self(medium, [value])[0]
        return self._probed[medium]


@contextmanager
def _without_pooling_notice() -> Iterator[None]:
    """It says that bare models get mean pooling, which a ViT does not."""
    logger = logging.getLogger(
        'sentence_transformers.sentence_transformer.model'
    )

    def is_other(record: logging.LogRecord) -> bool:
        return 'mean pooling' not in record.getMessage()

    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)


def load_encoder(source: str, revision: str | None = None) -> Encoder:
    """Loads each encoder once, and a folder again if its files have changed.

    Args:
        revision: A commit on Hugging Face. By default the newest.
    """
    if find_spec('sentence_transformers') is None:
        raise ImportError(
            "Encoders need sentence-transformers and Pillow, which the extra "
            "'encoders' installs"
        )
    try:
        if (folder := Path(source)).is_dir():
            revision = _content_hash(folder, _stamps(folder))
        return _load(source, revision or _newest_commit(source))
    except Exception as error:  # Each library has its own kinds.
        raise ValueError(
            f"The encoder {source!r} could not be loaded. Pass 'encoders' a "
            f"full name on Hugging Face, or a folder that holds the model. "
            f"The cause: {error}"
        ) from error


_load = functools.lru_cache(8)(Encoder)


@functools.cache
def _newest_commit(name: str) -> str:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns='config.json')).name


def _stamps(folder: Path) -> tuple[tuple[Path, int, int], ...]:
    """Each file's name, size and time of change. Hidden ones do not count."""
    if not any(folder.glob('config*.json')):  # Before a whole disk is read.
        raise ValueError("the folder has no 'config.json'")
    names = (path.relative_to(folder) for path in sorted(folder.rglob('*')))
    return tuple(
        (name, (stat := (folder / name).stat()).st_size, stat.st_ctime_ns)
        for name in names
        if (folder / name).is_file() and not str(name).startswith('.')
    )


@functools.lru_cache(8)
def _content_hash(folder: Path, stamps: tuple[Any, ...]) -> str:
    digest = hashlib.sha256()
    for name, *_ in stamps:
        digest.update(name.as_posix().encode(errors='replace'))
        with open(folder / name, 'rb') as file:
            digest.update(hashlib.file_digest(file, 'sha256').digest())
    return digest.hexdigest()[:40]


def _probe_image() -> Any:
    from PIL import Image

    y, x = np.indices((PROBE_SIZE, PROBE_SIZE))
    pixels = np.dstack([x // 28 * 36, y // 56 * 80, (x // 32 ^ y // 32) * 36])
    return Image.fromarray(pixels.astype(np.uint8))
