from torch_geometric.data import Data, HeteroData

from torch_geometric_cold.utils.files import (
    PathLike,
    load_tensors,
    save_tensors,
)

from .nodes import AnyData


def save_graph(data: AnyData, path: PathLike) -> None:
    """Writes a graph file atomically."""
    save_tensors(data.to_dict(), path)


def load_graph(path: PathLike) -> AnyData:
    """Reads a graph file, which is :obj:`torch.save(data.to_dict(), path)`."""
    kind = "a graph file, as 'torch.save(data.to_dict(), path)' writes one"
    content = load_tensors(path, kind)
    if not isinstance(content, dict) or 'format_version' in content:
        raise ValueError(f"'{path}' is not {kind}")
    hetero = all(isinstance(value, dict) for value in content.values())
    return (HeteroData if hetero else Data).from_dict(content)
