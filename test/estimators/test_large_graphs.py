"""What changes with a graph's size, tried by lowering the sizes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import books, output, quick, same_weights, small_graph
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartRegressor,
    NTSFormerRecipe,
)
from torch_geometric_cold.data import from_table
from torch_geometric_cold.estimators.supervised.recipe import PAPER
from torch_geometric_cold.features import tokens
from torch_geometric_cold.ops import BlockMatrix, SparseMatrix
from torch_geometric_cold.training.optimizer import RowAdam
from torch_geometric_cold.training.recipe import Schedule
from torch_geometric_cold.utils import sample_rows


@pytest.mark.parametrize(
    'count, has_words, width, batch',
    [
        (20_000, False, 64, 256),
        (30_000, False, 128, 512),
        (66_000, False, 256, 1024),
        (66_000, True, 64, 257),
        (10**6, True, 128, 2048),
    ],
)
def test_the_defaults_size_follows_the_data(count, has_words, width, batch):
    recipe = NTSFormerRecipe().sized(count, has_words)
    assert (recipe.hidden_channels, recipe.batch_size) == (width, batch)
    given = NTSFormerRecipe(hidden_channels=32)
    assert given.sized(count, has_words) == given


@pytest.mark.parametrize(
    'scores, epochs',
    [
        ([0.1, 0.2, 0.3, 0.2], 12),  # Doubled, up to the most.
        ([0.1, 0.3, 0.31, 0.32], 8),
        ([0.1, 0.2, 0.3], 8),  # Not halfway.
    ],
)
def test_a_fit_grows_while_its_score_rises(scores, epochs):
    assert Schedule(8, 1, 12, 12, False, 0).extended(8, scores) == epochs


def test_a_large_tables_gradient_holds_only_the_batchs_rows(monkeypatch):
    basis, weight, gain = torch.randn(9, 4), torch.randn(9, 4), torch.rand(9)
    x = torch.randn(5, 9) * torch.tensor([1, 1, 0, 1, 0, 0, 0, 1, 0])
    rows = BlockMatrix([x[:, :2], SparseMatrix.from_tensor(x[:, 2:])])
    monkeypatch.setattr(tokens, 'DENSE_ROWS', 8)
    tokenizer = tokens.Tokenizer(4, 4, basis, weight, gain)
    out = tokenizer(rows)
    out.square().sum().backward()
    found = tokenizer.weight.grad.coalesce()
    assert found.indices().tolist() == [[0, 1, 3, 7]]
    torch.testing.assert_close(out, x @ (basis + gain[:, None] * weight))
    torch.testing.assert_close(found.to_dense(), 2 * (x * gain).t() @ out)


@pytest.mark.parametrize(
    'recipe', [NTSFormerRecipe(), NTSFormerRecipe(average=True, anneal=False)]
)
def test_a_sparse_table_learns_resumes_and_is_saved_whole(
    recipe, tmp_path, monkeypatch, device
):
    monkeypatch.setattr(tokens, 'DENSE_ROWS', 20)
    table, path = books(400), tmp_path / 'model.pt'
    data = from_table(table, ['title'], label='genre')
    options = {'recipe': recipe, 'epochs': 12, 'device': device}
    model = quick(ColdStartClassifier, **options).fit(data)
    (tokenizer,) = model.network_.tokenizers
    assert 20 <= tokenizer.weight.any(1).sum() < len(tokenizer.weight) / 2

    def interrupt(record):
        return 1 / (record['epoch'] - 5) > 9

    resumed = quick(ColdStartClassifier, **options)
    with pytest.raises(ZeroDivisionError):
        resumed.fit(data, checkpoint=path, callback=interrupt)
    resumed.fit(data, checkpoint=path)
    torch.testing.assert_close(output(resumed, table), output(model, table))

    model.save(path)
    assert same_weights(ColdStartClassifier.load(path, device), model)
    assert path.stat().st_size < 8 * tokenizer.weight.numel()


@pytest.mark.parametrize('numeric', [False, True])
def test_words_outside_the_ridge_models_sample_are_learned(
    numeric, monkeypatch
):
    monkeypatch.setattr(sample_rows, '__defaults__', (600,))
    shop = np.arange(3000) % 1000
    y = np.random.default_rng(0).integers(2, size=1000)[shop] - 0.5 * numeric
    table = pd.DataFrame({'shop': [f's{i}' for i in shop], 'y': y})
    role = {'target' if numeric else 'label': 'y'}
    kind = ColdStartRegressor if numeric else ColdStartClassifier
    model = quick(kind, lr=1e-9, epochs=1).fit(
        from_table(table, ['shop'], **role)
    )
    assert model.score(table[['shop']], table.y) > 0.9


def test_own_tokens_stay_whole_when_neighbour_tokens_narrow(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(tokens, 'TOKEN_ELEMENTS', 1)
    data = small_graph(600, modalities={'x': 200}, signal=4.0)
    model = quick(ColdStartClassifier, hidden_channels=128, epochs=10).fit(data)
    (tokenizer,) = model.network_.tokenizers
    assert tokenizer.basis is None and tokenizer.hop_axes.size(1) == 16
    model.save(tmp_path / 'model.pt')
    torch.testing.assert_close(
        *(
            output(each, data, use_edges=True).cpu()
            for each in (model, model.load(tmp_path / 'model.pt'))
        )
    )
    assert model.set_params(warm_start=True).fit(data).score(data) > 0.85


def test_the_papers_recipe_keeps_its_printed_values():
    assert (PAPER.hidden_channels, PAPER.num_layers, PAPER.heads) == (512, 2, 2)
    assert (PAPER.num_hops, PAPER.num_experts, PAPER.epochs) == (2, 6, 300)
    assert (PAPER.lr, PAPER.weight_decay, PAPER.anneal) == (2e-3, 1e-2, False)
    assert (PAPER.input_dropout, PAPER.dropout) == (0.2, 0.5)
    assert (PAPER.teacher, PAPER.teaching, PAPER.balance) == (1, 1, 0.1)


def test_the_kept_weights_are_the_running_mean():
    data = small_graph(200)  # One step an epoch.

    def head(epochs, average):
        recipe = replace(PAPER, average=average, warmup_epochs=None)
        model = quick(ColdStartClassifier, recipe=recipe, epochs=epochs)
        unscored = data.clone()
        unscored.val_mask[:] = False
        unscored.train_mask &= data.train_mask.cumsum(0) <= 6  # None held out.
        return model.fit(unscored).network_.model.student_head[0].weight

    first, second = head(1, False), head(2, False)
    assert not torch.allclose(first, second, atol=1e-3)
    torch.testing.assert_close(head(2, True), 0.1 * first + 0.9 * second)


def test_a_long_warm_up_neither_fills_a_short_fit_nor_ends_one_early():
    assert PAPER.schedule(5120).warmup_steps == 300
    assert replace(PAPER, epochs=6).schedule(5120).warmup_steps == 30
    assert PAPER.min_steps == 100

    data = small_graph()
    frozen = replace(PAPER, hidden_channels=8, lr=0.0, patience=2, min_steps=9)
    model = ColdStartClassifier(0, 'cpu', recipe=frozen).fit(data)
    assert len(model.history_) == 9


def test_row_adam_moves_rows_as_sparse_adam_does():
    generator = torch.Generator().manual_seed(0)
    ours, theirs = (torch.ones(9, 3, requires_grad=True) for _ in range(2))
    optimizers = (
        RowAdam([ours]),
        torch.optim.SparseAdam([theirs], betas=(0.0, 0.999)),
    )
    for _ in range(5):
        rows = torch.randint(8, (4,), generator=generator)
        goal = torch.randn(4, 3, generator=generator)
        for table, optimizer in zip((ours, theirs), optimizers, strict=True):
            found = torch.nn.functional.embedding(rows, table, sparse=True)
            (found - goal).square().sum().backward()
            optimizer.param_groups[0]['lr'] = 0.1
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(ours, theirs)
    assert ours[8].tolist() == [1, 1, 1] and not ours[:8].eq(1).all()
