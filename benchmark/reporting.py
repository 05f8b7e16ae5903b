"""Turns an experiment's rows into Markdown tables and a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import t

TITLES = {
    'score': 'Accuracy or ROC AUC (%)',
    'macro_f1': 'Macro-F1 (%)',
    'standardised_f1': 'Macro-F1, standardised (%)',
    'adam_probe_f1': "Macro-F1, authors' probe (%)",
    'cold_f1': 'Macro-F1 without edges (%)',
    'with_edges_f1': 'Macro-F1 with edges (%)',
    'accuracy': 'Accuracy (%)',
    'table': 'Score (%)',
    'nmi': 'NMI (%)',
    'recall': 'Recall at 20 (%)',
    'ndcg': 'NDCG at 20 (%)',
    'seconds': 'Seconds',
    'peak_gb': 'Peak memory (GB)',
    'speedup': 'Times as fast',
    'ms': 'Milliseconds',
    'megabytes': 'File size (MB)',
}


def tables(
    rows: pd.DataFrame,
    axis: str,
    figures: Sequence[str],
    published: Mapping[str, Any],
    lead_of: str | None,
) -> str:
    """One table for each figure, with methods down and graphs across. In a
    sweep the values go across.
    """
    rows = rows.sort_values('method', kind='stable').astype({'method': str})
    if axis:
        rows = rows.sort_values('value', kind='stable')
        several = rows['dataset'].nunique() > 1
        if several:
            rows['method'] += ', ' + rows['dataset']
        where = '' if several else f" on {rows['dataset'].iloc[0]}"
        rows['dataset'] = [f'{value:,}' for value in rows['value']]
    parts = []
    for figure in (figure for figure in figures if figure in rows):
        known, title = rows.dropna(subset=figure), TITLES.get(figure, figure)
        table = known.pivot_table(
            figure, 'method', 'dataset', _summary, sort=False
        )
        for dataset in table.columns.intersection(list(published)):
            for method, scores in published[dataset].items():
                if scores.get(figure, '') != '':
                    table.loc[f'{method} (published)', dataset] = str(
                        scores[figure]
                    )
        parts.append(
            _markdown(f'{title}{where}, by {axis}' if axis else title, table)
        )
    if lead_of in set(rows['method']) and rows['method'].nunique() > 1:
        scores = rows.pivot_table(
            figures[0], ['dataset', 'seed'], 'method', sort=False
        )
        leads = scores.drop(columns=lead_of).rsub(scores[lead_of], axis=0)
        table = leads.groupby('dataset', sort=False).agg(_interval).T
        parts.append(
            _markdown(f"Lead of '{lead_of}', with its 95% interval", table)
        )
    return '\n'.join(parts)


def _summary(values: pd.Series) -> str:
    mean = values.mean()
    return f'{mean:,.1f}' if abs(mean) >= 10 else f'{mean:.2g}'


def _interval(differences: pd.Series) -> str:
    """Student's interval of differences on the same splits."""
    count = differences.count()
    if count < 2:
        return f'{differences.mean():+.1f}' * count
    margin = t.ppf(0.975, count - 1) * differences.sem()
    return f'{differences.mean():+.1f} ± {margin:.1f}'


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
        if figure in rows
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
