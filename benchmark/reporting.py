"""Turns an experiment's rows into Markdown tables and a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure


def tables(
    rows: pd.DataFrame,
    axis: str,
    plotted: Sequence[str],
    published: Mapping[str, Any],
) -> str:
    parts = []
    for dataset, part in rows.groupby('dataset', sort=False):
        if axis:
            for figure in plotted:
                table = part.pivot_table(
                    figure, 'method', 'value', _summary, observed=True
                )
                table.columns = [f'{value:g}' for value in table.columns]
                parts.append(_markdown(f'{dataset}: {figure} by {axis}', table))
            continue
        by_method = part.dropna(axis=1, how='all').groupby(
            'method', observed=True
        )
        figures = by_method.obj.columns[5:]
        table = by_method[figures].agg(_summary)
        table.index = table.index.astype(str)
        table['seeds'] = by_method.size().astype(str).to_numpy()
        for method, scores in published.get(dataset, {}).items():
            table.loc[f'{method} (published)'] = pd.Series(scores).astype(str)
        parts.append(_markdown(dataset, table))
    return '\n'.join(parts)


def _summary(values: pd.Series) -> str:
    if values.isna().all():
        return ''
    mean = values.mean()
    text = f'{mean:.1f}' if abs(mean) >= 10 else f'{mean:.3g}'
    return text if values.count() == 1 else f'{text} ± {values.std():.1f}'


def _markdown(title: str, table: pd.DataFrame) -> str:
    lines = [
        [title, *table.columns],
        ['---', *['--:'] * table.shape[1]],
        *table.fillna('').itertuples(),
    ]
    return ''.join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def draw(
    rows: pd.DataFrame, axis: str, plotted: Sequence[str], log: bool
) -> Figure:
    panels = [
        (dataset, figure, part)
        for figure in plotted
        for dataset, part in rows.groupby('dataset', sort=False)
    ]
    width = min(len(panels), 4 if len(panels) % 4 == 0 else 3)
    height = -(-len(panels) // width)
    tall = max(3.2, 0.24 * rows['method'].nunique())
    out = Figure((max(4.4 * width, 7), tall * height), layout='constrained')
    for i, (dataset, figure, part) in enumerate(panels):
        axes = out.add_subplot(height, width, i + 1, title=dataset)
        by_method = part.dropna(subset=figure).groupby('method', observed=True)
        if axis:
            for method, line in by_method:
                stats = line.groupby('value')[figure].agg(['mean', 'std'])
                axes.errorbar(
                    stats.index,
                    stats['mean'],
                    stats['std'].fillna(0),
                    marker='o',
                    label=method,
                )
            axes.set(xlabel=axis, ylabel=figure)
            if log:
                axes.set_xscale('log')
            axes.legend(fontsize='small')
        else:
            stats = by_method[figure].agg(['mean', 'std'])[::-1]
            axes.errorbar(
                stats['mean'],
                stats.index.astype(str),
                xerr=stats['std'].fillna(0),
                fmt='o',
            )
            axes.set(xlabel=figure, xscale='log' if log else 'linear')
        axes.grid(alpha=0.3)
    return out
