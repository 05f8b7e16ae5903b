from typing import Any

import numpy as np
from sklearn.manifold import TSNE

MAX_POINTS = 2000
MAX_COLORS = 10


def draw_report(report: Any) -> Any:
    """Returns a Matplotlib figure of a :class:`ColdStartReport`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 8.5), layout='constrained')
    figure.suptitle(report.verdict)
    draws = _accuracy, _calibration, _predictions, _curves
    for axes, draw in zip(figure.subplots(2, 2).flat, draws, strict=True):
        draw(axes, report)
    return figure


def _plain(text: str) -> str:
    """Keeps a user's text from being read as mathematics, or as hidden."""
    return ' ' + text.replace('$', r'\$')


def _accuracy(axes: Any, report: Any) -> None:
    place, groups = np.arange(len(report.groups)), report.groups.values()
    for shift, name, values in (
        (-0.2, 'model', [100 * group.model for group in groups]),
        (0.2, 'features only', [100 * group.features_only for group in groups]),
    ):
        axes.bar_label(
            axes.barh(place + shift, values, 0.4, label=name),
            fmt='%.1f',
            padding=2,
        )
    axes.set_yticks(
        place,
        [
            _plain(f'{name}\n{group.nodes} nodes')
            for name, group in report.groups.items()
        ],
    )
    axes.set(
        title='Cold test nodes',
        xlabel=f'{next(iter(report.metrics))} (%)',
        xlim=(0, 110),
        ylim=(len(place) - 0.4, -1.1),
    )
    axes.legend(ncols=2, loc='upper left')


def _calibration(axes: Any, report: Any) -> None:
    said, found = zip(*report.reliability, strict=True)
    axes.axline((said[0], said[0]), slope=1, linestyle='--', color='gray')
    axes.plot(said, found, 'o-')
    axes.set(xlabel='predicted', ylabel='observed', title='Calibration')


def _predictions(axes: Any, report: Any) -> None:
    if 'accuracy' not in report.metrics:
        step = report.labels.size // MAX_POINTS + 1
        pairs = (
            x.ravel()[::step] for x in (report.probabilities, report.labels)
        )
        axes.scatter(*pairs, s=10, alpha=0.4)
        axes.set(title='Predictions', xlabel='predicted', ylabel='true')
        return
    axes.set(
        title='t-SNE of the predictions, by true class', xticks=[], yticks=[]
    )
    shown = np.random.default_rng(0).permutation(len(report.labels))[
        :MAX_POINTS
    ]
    if len(shown) < 4:
        return
    labels = report.labels[shown]
    points = TSNE(
        perplexity=min(30, (len(shown) - 1) / 3), init='random', random_state=0
    ).fit_transform(np.sqrt(report.probabilities[shown]))
    names, counts = np.unique(labels, return_counts=True)
    names = names[np.argsort(-counts, kind='stable')[:MAX_COLORS]]
    axes.scatter(*points[~np.isin(labels, names)].T, s=10, color='lightgray')
    for name in names:
        axes.scatter(*points[labels == name].T, s=10, label=_plain(name[:24]))
    axes.legend(fontsize='small', loc='upper left', bbox_to_anchor=(1, 1))


def _curves(axes: Any, report: Any) -> None:
    epochs = np.arange(len(report.history)) + 1
    for key, label in (
        ('loss', 'training loss'),
        ('val_score', 'validation score'),
        ('val_accuracy', 'validation accuracy'),
    ):
        if key in report.history[0]:
            axes.plot(
                epochs, [record[key] for record in report.history], label=label
            )
    axes.set(title='Training', xlabel='epoch')
    axes.locator_params(axis='x', integer=True)
    axes.legend()
