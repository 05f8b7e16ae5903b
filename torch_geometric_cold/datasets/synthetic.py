from collections.abc import Mapping

import torch
from torch_geometric.data import Data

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
    distractors: int = 0,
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
        distractors: The number of strong directions in each modality that mean
            nothing, which only labels or edges can tell from the classes.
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
        directions = torch.randn(distractors, width, generator=generator)
        directions *= 3 / width**0.5
        for rows, labels in zip(x.split(2**14), y.split(2**14), strict=True):
            rows += centers[labels]
            rows += (
                torch.randn(len(rows), distractors, generator=generator)
                @ directions
            )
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
        target = torch.where(inside, peer, anyone % num_nodes)
        source, target = source[source != target], target[source != target]
        pairs = torch.cat(
            [source * num_nodes + target, target * num_nodes + source]
        ).numpy()
        pairs.sort()  # In place, since large graphs are a test of memory.
        views.append(torch.from_numpy(pairs).unique_consecutive())
    del source, target, anyone, offset, peer, pairs
    sizes = torch.tensor([len(view) for view in views])
    data.edge_index = index = torch.empty(2, int(sizes.sum()), dtype=torch.long)
    torch.cat(views, out=index[0])
    torch.remainder(index[0], num_nodes, out=index[1])
    index[0] //= num_nodes
    del views
    data.edge_type = torch.repeat_interleave(sizes)
    return data
