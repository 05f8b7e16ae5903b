import csv
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple
from urllib.request import urlopen

from torch_geometric.data import InMemoryDataset

from torch_geometric_cold.data import load_graph, save_graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.utils.files import atomic_write

Transform = Callable[[AnyData], AnyData]
#: The seconds for which a host may stay silent.
TIMEOUT = 60
GITHUB = 'https://raw.githubusercontent.com'


class Source(NamedTuple):
    """Where a dataset lives, and how to read it from its raw folder."""

    folder: str
    #: Each file's path under :obj:`folder`, with its SHA-256 sum if known.
    files: Mapping[str, str | None]
    read: Callable[[Path], AnyData]


class PublicDataset(InMemoryDataset):
    """One graph, downloaded into :obj:`root/name/raw` and cached as a graph
    file.
    """

    url: ClassVar[str]
    sources: ClassVar[Mapping[str, Source]]

    def __init__(
        self,
        root: str | os.PathLike,
        name: str,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        force_reload: bool = False,
    ) -> None:
        known = {key.lower(): key for key in self.sources}
        if name.lower() not in known:
            raise ValueError(
                f"'name' must be one of {list(self.sources)} (got {name!r})"
            )
        self.name = known[name.lower()]
        self.source = self.sources[self.name]
        super().__init__(
            os.fspath(root), transform, pre_transform, force_reload=force_reload
        )
        # Its result is not cached, since no `repr` tells transforms apart.
        data = self._finish(load_graph(self.processed_paths[0]))
        self.data = data if pre_transform is None else pre_transform(data)

    @property
    def raw_dir(self) -> str:
        return os.path.join(self.root, self.name, 'raw')

    @property
    def processed_dir(self) -> str:
        return os.path.join(self.root, self.name, 'processed')

    @property
    def raw_file_names(self) -> list[str]:
        return [PurePosixPath(path).name for path in self.source.files]

    @property
    def processed_file_names(self) -> str:
        return 'graph.pt'

    def download(self) -> None:
        for (path, checksum), target in zip(
            self.source.files.items(), self.raw_paths, strict=True
        ):
            if os.path.exists(target):
                continue
            url = f'{self.url}/{self.source.folder}/{path}'
            print(f'Downloading {url}', file=sys.stderr)
            try:
                with urlopen(url, timeout=TIMEOUT) as response:
                    content = response.read()  # Only a whole read sees a cut.
                if checksum and checksum != hashlib.sha256(content).hexdigest():
                    raise OSError("its SHA-256 sum is not the pinned one")
                with atomic_write(target) as scratch:
                    scratch.write_bytes(self._unpack(content))
            except (OSError, HTTPException) as error:
                raise OSError(
                    f"Could not download {url} ({error}). Put the files "
                    f"{self.raw_file_names} into '{self.raw_dir}' by hand"
                ) from error

    def process(self) -> None:
        save_graph(
            self.source.read(Path(self.raw_dir)), self.processed_paths[0]
        )

    def _unpack(self, content: bytes) -> bytes:
        """Returns the raw file that a download holds."""
        return content

    def _finish(self, data: AnyData) -> AnyData:
        return data

    def _process(self) -> None:
        # PyG's own version unpickles files from the processed folder.
        if self.force_reload or not os.path.exists(self.processed_paths[0]):
            self.process()

    def __repr__(self) -> str:
        return f'{type(self).__name__}({self.name!r})'


def read_csv(path: Path, columns: list[str]) -> Iterator[list[str]]:
    """Yields some columns of each row, trimmed."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # Free text.
    with path.open(newline='', encoding='utf-8-sig') as file:
        reader = csv.DictReader(file, restval='')
        if lacking := set(columns) - set(reader.fieldnames or []):
            raise ValueError(
                f"'{path}' lacks the columns {sorted(lacking)}. "
                f"Delete it to download the original"
            )
        for row in reader:
            yield [row[column].strip() for column in columns]
