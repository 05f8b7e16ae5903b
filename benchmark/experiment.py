"""Options, resumable results, tables and plots for every experiment."""

import argparse
import contextlib
import functools
import itertools
import json
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from cpuinfo import get_cpu_info
from torch_geometric.datasets import Planetoid

from reporting import draw, tables
from torch_geometric_cold.datasets import (
    MultimodalDataset,
    load_dataset,
    synthetic_graph,
)

KEY = ['dataset', 'method', 'value', 'seed', 'device']
PACKAGES = 'torch_geometric_cold', 'torch', 'torch_geometric', 'scikit-learn'


@dataclass(frozen=True)
class Run:
    """One cell of an experiment."""

    dataset: str
    method: str
    value: Any
    seed: int
    device: str
    root: str
    out: Path
    quick: bool

    def graph(self) -> Any:
        if self.quick:
            return synthetic_graph(
                300, 3, modalities={'x_text': 40, 'x_image': 8}
            )
        if self.dataset == 'Cora':
            return Planetoid(self.root, 'Cora')[0]
        if self.dataset == 'Goodreads-NC':  # To compare with the paper.
            return MultimodalDataset(
                self.root, self.dataset, paper_labels=True
            )[0]
        return load_dataset(self.dataset, self.root)

    def epochs(self, full: int) -> int:
        return min(full, 2) if self.quick else full

    def options(self, **more: Any) -> dict[str, Any]:
        """The arguments of an estimator."""
        options = {'seed': self.seed, 'device': self.device, 'verbose': False}
        return options | more | ({'epochs': 2} if self.quick else {})


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def percent(scores: Mapping[str, float]) -> dict[str, float]:
    return {name: 100 * value for name, value in scores.items()}


def main(
    measure: Callable[[Run], Mapping[str, float]],
    *,
    datasets: Sequence[str],
    methods: Sequence[str],
    seeds: int,
    plot: Sequence[str],
    sweep: tuple[str, Sequence[Any]] | None = None,
    published: Mapping[str, Any] | None = None,
    log: bool = False,
    lead_of: str | None = None,
) -> None:
    """Measures every cell that has no result yet, and reports them all.

    Args:
        plot: The figures to tabulate and to draw.
        sweep: The name and values of a setting to vary.
        published: The papers' figures by dataset, method and name.
        lead_of: The method whose lead over each other one is tabulated too.
    """
    script = sys.modules['__main__']
    parser = argparse.ArgumentParser(description=script.__doc__)
    add = parser.add_argument
    add('--datasets', nargs='+', default=datasets, help="names or graph files")
    add('--methods', nargs='+', default=methods, choices=methods)
    add('--seeds', type=int, default=seeds, help="how many")
    if sweep:
        add(
            '--values',
            nargs='+',
            type=json.loads,
            default=sweep[1],
            help=f"of {sweep[0]}",
        )
    add('--device', default='cuda' if torch.cuda.is_available() else 'cpu')
    add('--root', default='data', help="where datasets live")
    add('--out', type=Path, default='results')
    add('--quick', action='store_true', help="a smoke test on a tiny graph")
    add('--report', action='store_true', help="only report what is saved")
    args = parser.parse_args()
    axis, values = (sweep[0], args.values) if sweep else ('', [''])
    if args.quick:
        args.datasets, args.seeds, values = ['quick'], 1, values[:1]

    name = Path(str(script.__file__)).stem + '-quick' * args.quick
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / f'{name}.jsonl'
    done = {tuple(row[key] for key in KEY) for row in _read(path)}
    cells = itertools.product(
        range(args.seeds), args.datasets, args.methods, values
    )
    for seed, dataset, method, value in () if args.report else cells:
        key = Path(dataset).stem, method, value, seed, args.device
        if key in done:
            continue
        torch.manual_seed(seed)  # The baselines draw from the global generator.
        scores = measure(
            Run(dataset, *key[1:], args.root, args.out, args.quick)
        )
        print(*key, {k: round(v, 3) for k, v in scores.items()}, flush=True)
        row = {
            **dict(zip(KEY, key, strict=True)),
            'scores': scores,
            'environment': _environment(args.device),
        }
        with path.open('a') as file:  # The break ends a half-written line.
            file.write('\n' + json.dumps(row))

    rows = pd.DataFrame(
        [
            {**{key: row[key] for key in KEY}, **row['scores']}
            for row in _read(path)
            if row['scores']
            and row['device'] == args.device
            and row['method'] in args.methods
        ]
    )
    if rows.empty:
        return
    rows['method'] = pd.Categorical(rows['method'], methods)
    text = tables(rows, axis, plot, published or {}, lead_of)
    print(text)
    path.with_suffix('.md').write_text(text)
    draw(rows, axis, plot, log).savefig(path.with_suffix('.png'), dpi=80)


def _read(path: Path) -> list[dict[str, Any]]:
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        with contextlib.suppress(json.JSONDecodeError):
            rows.append(json.loads(line))
    return rows


@functools.cache
def _environment(device: str) -> dict[str, Any]:
    return {
        'python': platform.python_version(),
        **{package: version(package) for package in PACKAGES},
        'cpu': get_cpu_info().get('brand_raw'),
        'threads': torch.get_num_threads(),
        'gpu': torch.cuda.get_device_name(device) if 'cuda' in device else None,
    }
