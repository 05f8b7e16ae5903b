"""Reads some rows through their encoders with an empty cache and a full one,
beside calling sentence-transformers directly. Loading is left out of all three.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from PIL import Image

from encoders import raw_table
from experiment import Run, main, timed
from torch_geometric_cold.data import from_table
from torch_geometric_cold.data.pretrained.encoder import load_encoder

TEXTS, IMAGES = 3000, 128


def measure(run: Run) -> dict[str, float]:
    table, encoders, _ = raw_table(replace(run, method='', seed=0))
    name = 'poster' if 'poster' in encoders else next(iter(encoders))
    table = table[[name]].dropna().drop_duplicates()
    table = table[: IMAGES if name == 'poster' else TEXTS]
    encoder = load_encoder(encoders[name])

    def ours(rows: slice = slice(None)) -> None:
        from_table(table[rows], [name], encoders={name: encoders[name]})

    def direct() -> None:
        inputs = table[name].tolist()
        if name == 'poster':
            inputs = [Image.open(path).convert('RGB') for path in inputs]
        encoder.model.encode(inputs, batch_size=encoder.batch_size)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch(
            'huggingface_hub.cached_assets_path', lambda _: Path(folder)
        ),
    ):
        ours(slice(2))
        calls = {'direct': direct, 'empty cache': ours, 'full cache': ours}
        seconds = {key: timed(call)[1] for key, call in calls.items()}
    plain = seconds.pop('direct')
    return {key: value / plain for key, value in seconds.items()} | {
        'rows a second': len(table) / plain
    }


if __name__ == '__main__':
    main(
        measure,
        datasets=['Facebook', 'WordNet'],
        methods=['time over direct'],
        seeds=3,
        plot=['empty cache', 'full cache', 'rows a second'],
    )
