"""The command line."""

import io
import sys

from . import fit, predict, recommend


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # Columns have any names.
        sys.stdout.reconfigure(errors='backslashreplace')
    try:
        if argv[:1] == ['predict']:
            predict.run(argv[1:])
        elif argv[:1] == ['recommend']:
            recommend.run(argv[1:])
        else:
            fit.run(argv)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        sys.exit(f'error: {error}')
