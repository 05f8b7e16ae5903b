"""NTSFormer's protocol at its own width, on a graph of its own size. A method
with '+' hides modalities in training, as NTSFormer does. The paper's baselines
do not.
"""

from baselines import wide
from experiment import Run, main, timed
from protocol import classify, cold_split, score_test_nodes

BASELINES = {
    'MLP': wide.mlp,
    'GLNN': wide.glnn,
    'SGKD': wide.sgkd,
    'MLP on all labels': wide.mlp_on_all_labels,
}
RECIPES = {'default': 'default', 'paper recipe': 'paper'}


def measure(run: Run) -> dict[str, float]:
    data = cold_split(run.graph(), run.seed)
    if run.method in RECIPES:
        return classify(run, data, recipe=RECIPES[run.method])
    baseline = BASELINES[run.method.removesuffix(' +')]
    hiding = 0.3 * run.method.endswith('+')
    scores, seconds = timed(
        lambda: baseline(wide.WideProblem(data, run, hiding))
    )
    return score_test_nodes(scores, data) | {'seconds': seconds}


if __name__ == '__main__':
    main(
        measure,
        datasets=['WordNet-MiniLM'],
        methods=[
            *RECIPES,
            *(m + x for m in ('MLP', 'GLNN', 'SGKD') for x in ('', ' +')),
            'MLP on all labels +',
        ],
        seeds=3,
        plot=['score', 'seconds'],
    )
