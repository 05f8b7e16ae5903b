"""A default fit under 'torchrun', with one thread for each process."""

import os
import subprocess
import sys

from experiment import Run, main

WORKER = """
import sys, time, torch.distributed as dist, torch_geometric_cold as cold
from torch_geometric_cold.datasets import synthetic_graph
data = synthetic_graph(int(sys.argv[2]), modalities={'x': 128})
data.y[len(data.y) // 5 :] = -1
start = time.perf_counter()
getattr(cold, sys.argv[1])(0, sys.argv[3], False).fit(data)
if not dist.is_initialized() or dist.get_rank() == 0:
    print(time.perf_counter() - start)
"""


def measure(run: Run) -> dict[str, float]:
    launcher = (
        f'torch.distributed.run --standalone --local-addr=127.0.0.1 '
        f'--nproc-per-node={run.value} --no-python'
    )
    count = 100 if run.quick else int(run.dataset.split()[0].replace(',', ''))
    done = subprocess.run(
        [
            sys.executable,
            '-m',
            *launcher.split(),
            sys.executable,
            '-c',
            WORKER,
            run.method,
            str(count),
            run.device,
        ],
        env={**os.environ, 'OMP_NUM_THREADS': '1'},
        stdout=subprocess.PIPE,
        check=True,
    )
    return {'seconds': float(done.stdout)}


if __name__ == '__main__':
    main(
        measure,
        datasets=['500,000 nodes'],
        methods=['ColdStartClassifier', 'ColdStartEmbedder'],
        seeds=1,
        plot=['seconds'],
        sweep=('processes', [1, 2]),
    )
