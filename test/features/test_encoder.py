import math

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from torch_geometric_cold.features import FeatureEncoder


def mixed(seed, count=400):
    """Measurements of five sorts, an embedding and a bag."""
    torch.manual_seed(seed)
    normal = torch.randn(count, 5)
    measurements = [
        100 * normal[:, 0],
        (3 * normal[:, 1]).exp(),
        (normal[:, 2] > 0) + 1.0,
        normal[:, 3].masked_fill(torch.rand(count) < 0.2, torch.nan) + 2000,
        (normal[:, 4] > 1) * 10 ** torch.randint(3, (count,)),
    ]
    bag = (torch.rand(count, 100) < 0.08).float()
    return torch.cat(
        [torch.stack(measurements, 1), 0.05 * torch.randn(count, 40), bag],
        dim=1,
    )


def test_a_flag_has_literal_values():
    encoder = FeatureEncoder.fit(torch.tensor([[3.0], [3], [3], [7]]))
    found = encoder(torch.tensor([[3.0], [7], [99], [torch.nan]]))
    assert (found[:, 0] / math.sqrt(2)).tolist() == pytest.approx(
        [-0.25, 0.75, 0.75, 0]
    )


def test_a_bag_is_tf_idf():
    from sklearn.feature_extraction.text import TfidfTransformer

    x = (torch.rand(200, 60) < 0.1).float()
    np.testing.assert_allclose(
        FeatureEncoder.fit(x)(x)[:, -60:],
        TfidfTransformer().fit_transform(x).toarray(),
        atol=1e-6,
    )


def test_an_embedding_keeps_its_geometry():
    x = torch.nn.functional.normalize(
        torch.randn(500, 10) @ torch.randn(10, 96) + torch.randn(500, 96)
    )
    distances = torch.stack(
        [torch.pdist(x), torch.pdist(FeatureEncoder.fit(x)(x))]
    )
    assert distances.corrcoef()[0, 1] > 0.98


@pytest.mark.parametrize('seed', range(4))
def test_each_column_finds_its_block(seed):
    x = mixed(seed)
    order = torch.randperm(145)
    encoder = FeatureEncoder.fit(x[:, order])
    assert (
        repr(encoder)
        == 'FeatureEncoder(145, measurements=5, embedding=40, bag=100)'
    )
    assert order[encoder.columns.measurements].sort().values.tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]
    assert encoder(x[:, order]).square().sum(1).mean() == pytest.approx(
        1, abs=0.15
    )


@pytest.mark.parametrize('seed', range(4))
def test_layout_changes_nothing_and_sparse_stays_sparse(seed):
    x = mixed(seed)
    expected = FeatureEncoder.fit(x)(x)
    for given in (
        x.to_sparse(),
        x.to_sparse_csr(),
        sp.csr_array(x.numpy()),
        x.double(),
    ):
        found = FeatureEncoder.fit(given)(given)
        assert found.is_sparse == (given.dtype != torch.float64)
        torch.testing.assert_close(
            found.to_dense(), expected, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize('seed', range(4))
def test_units_and_offsets_change_nothing(seed):
    x = mixed(seed).double()
    unit = 10 ** (12 * torch.rand(145, dtype=torch.float64) - 6)
    # Only its size tells a measurement from a column of an embedding.
    unit[:5], unit[5:45] = 1 + 1e4 * torch.rand(5), 0.01
    changed = (
        x + 1000 * torch.randn(145).double() * (torch.arange(145) < 5)
    ) * unit
    torch.testing.assert_close(
        FeatureEncoder.fit(changed)(changed),
        FeatureEncoder.fit(x)(x),
        atol=1e-4,
        rtol=0,
    )


def test_a_standardised_bag_is_still_a_bag():
    x = (torch.rand(200, 60) < 0.1).float()
    scaled = (x - x.mean(0)) / x.std(0)
    torch.testing.assert_close(
        FeatureEncoder.fit(scaled)(scaled), FeatureEncoder.fit(x)(x)
    )


def test_outliers_are_bounded_and_infinity_is_refused():
    x = mixed(0)
    encoder = FeatureEncoder.fit(x)
    assert encoder(torch.full((1, 145), 1e300, dtype=torch.float64)).norm() < 5
    x[3, 7] = torch.inf
    for call in (encoder, FeatureEncoder.fit):
        with pytest.raises(ValueError, match='inf'):
            call(x)


def test_zeros_are_absent_only_where_no_row_was():
    x = torch.randn(100, 8) + 1
    blank = torch.tensor(
        [[0.0] * 8, [torch.nan] * 8, [torch.nan] + [0.0] * 6 + [1.0]]
    )
    assert FeatureEncoder.fit(x).encode(blank)[1].tolist() == [
        True,
        True,
        False,
    ]
    x[0] = 0
    assert FeatureEncoder.fit(x).encode(blank)[1].tolist() == [
        False,
        True,
        False,
    ]
