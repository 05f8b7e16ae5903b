from collections.abc import Mapping

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from torch_geometric_cold.utils import (
    make_generator,
    require_at_least,
    require_share,
)


def synthetic_graph(
    num_nodes: int = 2000,
    num_classes: int = 5,
    num_views: int = 2,
    modalities: Mapping[str, int] | None = None,
    degree: float = 10.0,
    homophily: float = 0.6,
    signal: float = 2.0,
    seed: int | None = 0,
) -> Data:
    """Returns a random graph whose edges tell the classes apart better than
    its features do, so that it has something to teach.

    Args:
        num_nodes: The number of nodes.
        num_classes: The number of classes.
        num_views: The number of views, told apart by :obj:`edge_type`.
        modalities: Each modality's name and width. By default
            ``{'x_text': 256, 'x_image': 128}``.
        degree: A node's mean number of neighbours in each view.
        homophily: The share of edges drawn inside a class. The rest join any
            two nodes.
        signal: The length of a class's centre in each modality, under noise
            of unit variance.
        seed: Fixes the graph.
    """
    require_at_least(
        1, num_nodes=num_nodes, num_classes=num_classes, num_views=num_views
    )
    require_share(homophily=homophily)
    generator = make_generator(seed, 2)
    y = torch.randint(num_classes, (num_nodes,), generator=generator)
    data = Data(
        y=y,
        num_nodes=num_nodes,
        class_names=[f'class {i}' for i in range(num_classes)],
    )

    for name, width in (modalities or {'x_text': 256, 'x_image': 128}).items():
        centers = torch.randn(num_classes, width, generator=generator)
        centers *= signal / centers.norm(dim=1, keepdim=True)
        x = torch.randn(num_nodes, width, generator=generator)
        for rows, labels in zip(x.split(2**14), y.split(2**14), strict=True):
            rows += centers[labels]
        data[name] = x

    members, sizes = y.argsort(stable=True), y.bincount()
    starts, count = sizes.cumsum(0) - sizes, round(num_nodes * degree / 2)
    views = []
    for _ in range(num_views):
        source, anyone, offset = torch.randint(
            2**40, (3, count), generator=generator
        )
        source %= num_nodes
        peer = members[starts[y[source]] + offset % sizes[y[source]]]
        inside = torch.rand(count, generator=generator) < homophily
        pairs = torch.stack(
            [source, torch.where(inside, peer, anyone % num_nodes)]
        )
        views.append(
            to_undirected(pairs[:, pairs[0] != pairs[1]], num_nodes=num_nodes)
        )
    data.edge_index = torch.cat(views, dim=1)
    data.edge_type = torch.repeat_interleave(
        torch.tensor([view.size(1) for view in views])
    )
    return data
