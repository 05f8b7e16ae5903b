"""The command line."""

import sys

from . import fit, predict


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    try:
        if argv[:1] == ['predict']:
            predict.run(argv[1:])
        else:
            fit.run(argv)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        sys.exit(f'error: {error}')
