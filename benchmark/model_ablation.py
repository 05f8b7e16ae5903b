"""The classifier without each of its parts, and with those that it lacks."""

from experiment import Run, main
from protocol import classify, cold_split
from torch_geometric_cold import NTSFormerRecipe

METHODS = {
    'default': {},
    'no soft labels': {'soft_labels': False, 'teaching': 1.0},
    'no linear model': {'linear_share': 0.0},
    'no smoothing': {'smoothing': 0.0},
    'no dropout or mixup': {'feature_dropout': 0.0, 'mixup': 0.0},
    'with self-teaching': {'teaching': 0.5},
    'with six experts': {'num_experts': 6},
    'two layers of 128': {'num_layers': 2, 'hidden_channels': 128},
}


def measure(run: Run) -> dict[str, float]:
    data = cold_split(run.graph(), run.seed)
    return classify(run, data, recipe=NTSFormerRecipe(**METHODS[run.method]))


if __name__ == '__main__':
    main(
        measure,
        datasets=['Cora', 'BlogCatalog'],
        methods=list(METHODS),
        seeds=3,
        plot=['score', 'seconds'],
        lead_of='default',
    )
