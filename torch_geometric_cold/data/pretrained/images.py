"""Reads the cells of an image column: local paths, or a file's bytes."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

#: Pillow has others, but opens some of those with an outside program.
FORMATS = 'JPEG', 'PNG', 'WEBP', 'GIF', 'BMP', 'TIFF', 'AVIF'
#: A larger file is no photograph, and is refused unread.
MAX_BYTES = 2**29
#: Encoders look at a few hundred pixels a side. Larger images are shrunk to
#: this at once, so that a batch of photographs fits in memory.
MAX_SIDE = 2048
#: Encoders enlarge the shorter side, which makes a thin strip huge.
MAX_ASPECT = 200
_SUFFIX = re.compile(r'\.(jpe?g|png|webp|gif|bmp|tiff?|avif)$', re.I)
_SIGNATURE = re.compile(
    rb'\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|BM....\0\0|II\*\0|MM\0\*'
    rb'|....ftypavi',
    re.S,
)


def image_source(cell: Any) -> Any:
    """Returns a cell's path or bytes, or else the cell."""
    if isinstance(cell, Mapping):  # As Hugging Face's datasets store an image.
        if cell and not cell.keys() & {'bytes', 'path'}:
            raise ValueError(
                f"has the keys {list(cell)}, and neither 'bytes' nor 'path'"
            )
        content = cell.get('bytes')
        has_bytes = isinstance(content, bytes | bytearray) and content
        cell = content if has_bytes else cell.get('path')
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, bytearray | memoryview):
        return bytes(cell)
    return cell.strip() if isinstance(cell, str) else cell


def looks_like_image(source: str | bytes) -> bool:
    if isinstance(source, bytes):
        return bool(_SIGNATURE.match(source))
    return bool(_SUFFIX.search(source))


def read_bytes(source: str | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    if re.match(r'\w\w+://', source):
        raise ValueError(
            f"has the address {source!r:.100}. Images are never fetched: "
            f"download it, and pass its path"
        )
    path = Path(os.path.expanduser(source))
    try:
        if not path.is_file():
            raise OSError(f"there is no file at '{path.absolute()}'")
        if path.stat().st_size > MAX_BYTES:
            raise OSError(f"it is larger than {MAX_BYTES >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"names {source!r:.200}, but {error}") from None


def open_image(source: str | bytes) -> Any:
    """Returns the picture as a viewer shows it: upright, in RGB, on white."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    file = io.BytesIO(read_bytes(source))
    try:
        image: Any = ImageOps.exif_transpose(Image.open(file, formats=FORMATS))
        if max(image.size) > MAX_ASPECT * min(image.size):
            raise ValueError(f"it is a strip of {image.size} pixels")
        if image.mode.startswith('I;16'):  # Which `convert` would clip.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ('I', 'F'):
            raise ValueError("its 32-bit values have no fixed range")
        if image.has_transparency_data:
            white = Image.new('RGBA', image.size, 'white')
            image = Image.alpha_composite(white, image.convert('RGBA'))
        image = image.convert('RGB')
    except Exception as error:  # Each decoder has its own kinds.
        unknown = isinstance(error, UnidentifiedImageError)
        cause = f"it is none of {', '.join(FORMATS)}" if unknown else error
        what = f'names {source!r:.200}' if isinstance(source, str) else ''
        raise ValueError(
            f"{what or 'has a file'}, which is not read as an image: {cause}"
        ) from None
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    return image
