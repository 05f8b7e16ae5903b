"""A default fit under 'torchrun', with one thread for each process."""

import os
import subprocess
import sys

from experiment import Run, main

WORKER = """
import sys, time, torch.distributed as dist, torch_geometric_cold as cold
from torch_geometric_cold.datasets import load_dataset
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities
_, kind, name, root, device, epochs = sys.argv
data = ColdStartSplit(0.1, 0.1, 0.2, 0)(load_dataset(name, root))
data = HideModalities(0)(data)
model = getattr(cold, kind)(0, device, False, epochs=int(epochs) or None)
start = time.perf_counter()
model.fit(data)
if not dist.is_initialized() or dist.get_rank() == 0:
    print(time.perf_counter() - start)
"""


def measure(run: Run) -> dict[str, float]:
    launcher = (
        f'torch.distributed.run --standalone --local-addr=127.0.0.1 '
        f'--nproc-per-node={run.value} --no-python'
    )
    done = subprocess.run(
        [
            sys.executable,
            '-m',
            *launcher.split(),
            sys.executable,
            '-c',
            WORKER,
            run.method,
            'synthetic' if run.quick else run.dataset,
            run.root,
            run.device,
            str(int(run.quick)),
        ],
        env={**os.environ, 'OMP_NUM_THREADS': '1'},
        stdout=subprocess.PIPE,
        check=True,
    )
    return {'seconds': float(done.stdout)}


if __name__ == '__main__':
    main(
        measure,
        datasets=['WordNet-MiniLM'],
        methods=['ColdStartClassifier', 'ColdStartEmbedder'],
        seeds=1,
        plot=['seconds'],
        sweep=('processes', [1, 2]),
    )
