"""Rewrites the schema in a model or graph file of format 2."""

from typing import Any


def from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    """Gives each column the format by which 0.2.0 read all columns."""
    keys: dict[str, Any] = {'verbatim': True, 'exact': True}

    def separator(column: str | None) -> str | None:
        marks = old['separator']
        return marks.get(column) if isinstance(marks, dict) else marks

    def feature(name: str, kind: str) -> dict[str, Any]:
        formats: dict[str, dict[str, Any]] = {
            'date': {'zone': 'UTC'},
            'vector': {'width': old['vector_widths'].get(name)},
            'text': {'verbatim': True},
            'category': keys,
            'list': keys
            | {'separator': separator(name), 'keeps_symbols': False},
        }
        return {'kind': kind, 'name': name, **formats.get(kind, {})}

    def related(name: str) -> list[dict[str, Any]]:
        # Text such as ['a'] was one entity. The model ignores whichever of the
        # two readings it has not met.
        column = {'kind': 'entities', 'name': name, **keys}
        column['separator'] = separator(name)
        return [column | {'literals': False}, column]

    return {
        'modalities': {
            name: [feature(*column) for column in kinds.items()]
            for name, kinds in old['modalities'].items()
        },
        'relations': {
            name: [reading for column in columns for reading in related(column)]
            for name, columns in old['relations'].items()
        },
        'y_hints': [None, separator(old['label']), None],
        **{key: old[key] for key in ('id', 'label', 'target')},
    }
