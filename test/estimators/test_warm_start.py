import pytest
import torch

from helpers import output, quick, small_graph, whole_graph
from torch_geometric_cold import ColdStartClassifier, ColdStartEmbedder


def documents(classes, seed):
    """Class c writes the words from 40 c to 40 c + 40."""
    data = whole_graph(600, modalities={'x': 1}, seed=seed)
    torch.manual_seed(seed)
    ids = torch.tensor(classes)[data.y]
    own = torch.arange(200) // 40 == ids[:, None]
    zipf = (torch.arange(200) % 40 + 1) ** -0.8
    data.x = (torch.rand(600, 200) < zipf * own).float()
    data.class_names = ['abcde'[i] for i in classes]
    return data


def test_new_words_and_classes_are_learned_and_old_ones_kept():
    first, second = documents([0, 1, 2], 0), documents([1, 3, 4], 1)
    model = ColdStartClassifier(0, warm_start=True).fit(first).fit(second)
    assert model.class_names_ == list('abcde')
    for data in (documents([0, 1, 2], 2), documents([1, 3, 4], 3)):
        assert model.score(data) > 0.97


def test_the_embedder_learns_new_words():
    model = ColdStartEmbedder(0, warm_start=True).fit(documents([0, 1, 2], 0))
    data = documents([1, 3, 4], 1)
    z = model.fit(data).transform(data)
    centers = torch.stack([z[data.y == c].mean(0) for c in range(3)])
    assert ((z @ centers.t()).argmax(1) == data.y).float().mean() > 0.97


def refitted(seed):
    data = documents([0, 1, 2], seed)
    data.x[:, :120] = data.x[:, torch.randperm(120)]
    return data


def test_the_classifier_refuses_other_columns_and_keeps_its_model():
    model, data = (
        ColdStartClassifier(0, warm_start=True).fit(documents([0, 1, 2], 0)),
        refitted(1),
    )
    before = model.predict_proba(data)
    with pytest.raises(ValueError, match='does not understand these rows'):
        model.fit(data)
    assert torch.equal(model.predict_proba(data), before)


def test_the_embedder_refuses_other_columns():
    data = documents([0, 1, 2], 0)
    model = ColdStartEmbedder(0, warm_start=True).fit(data)
    before = model.transform(data)
    with pytest.raises(ValueError, match='no longer mean'):
        model.fit(refitted(1))
    assert torch.equal(model.transform(data), before)
    model.fit(documents([0, 1, 2], 1))


def test_a_setting_that_cannot_apply_is_refused(kind):
    model = quick(kind, warm_start=True).fit(small_graph())
    before = output(model, small_graph())
    change = (
        {'channels': (16, 8)}
        if kind is ColdStartEmbedder
        else {'num_layers': 3}
    )
    with pytest.raises(
        ValueError, match=f"cannot change '{next(iter(change))}'"
    ):
        model.set_params(**change).fit(small_graph())
    assert torch.equal(output(model, small_graph()), before)
