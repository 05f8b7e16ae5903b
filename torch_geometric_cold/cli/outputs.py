"""What the commands that fit models print and write."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch_geometric_cold.data.tables.schema import TableSchema
from torch_geometric_cold.training.runtime import is_writer
from torch_geometric_cold.utils.files import atomic_write


def say(text: object) -> None:
    if is_writer():
        print(text, flush=True)


def say_columns(store: Any) -> None:
    if (schema := TableSchema.of(store)) is not None and schema.kinds:
        kinds = dict(schema.kinds)
        for name, column in schema.encoded.items():
            kinds[name] += f' through {column.encoder}'
        say(f"Columns: {', '.join(f'{k} ({v})' for k, v in kinds.items())}")


def make_folder(
    folder: Path | None, outputs: Sequence[str], inputs: Sequence[Any]
) -> None:
    if folder is None:
        return
    folder.mkdir(parents=True, exist_ok=True)
    written = [(folder / name).resolve() for name in outputs]
    for path in filter(None, inputs):
        if Path(path).resolve() in written:
            raise ValueError(f"'--out' would overwrite the input '{path}'")


def replace_outputs(
    folder: Path, outputs: Sequence[str], models: dict[str, Any]
) -> None:
    """Touches no old file until every model is written, and leaves none."""
    if not is_writer():
        return
    with ExitStack() as stack:
        for name, model in models.items():
            model.save(stack.enter_context(atomic_write(folder / f'{name}.pt')))
        for name in outputs:
            if name.removesuffix('.pt') not in models:
                (folder / name).unlink(missing_ok=True)
    say(f"Saved {', '.join(f'{name}.pt' for name in models)} in '{folder}'.")


def write_scores(folder: Path | None, scores: dict[str, Any]) -> None:
    if folder is not None and is_writer():
        with atomic_write(folder / 'scores.json') as scratch:
            scratch.write_text(json.dumps(scores, indent=2) + '\n')
