import pytest
import torch

from helpers import whole_graph
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    HideModalities,
    MultiHopTokens,
)


def test_thirds(device):
    out = HideModalities()(ColdStartSplit()(whole_graph().to(device)))
    pattern = out.x_text_missing + 2 * out.x_image_missing
    for held in (out.val_mask, out.test_mask):
        assert pattern[held].bincount().tolist() == [10, 10, 10]
    assert not pattern[out.train_mask].any()


def test_the_last_modality_stays():
    data = ColdStartSplit()(whole_graph())
    data.x_text_missing = torch.ones(300, dtype=torch.bool)
    out = HideModalities()(data)
    assert out.x_text_missing.all() and not out.x_image_missing.any()


def test_tokens_forget_what_is_hidden():
    data, hide, tokens = (
        ColdStartSplit()(whole_graph()),
        HideModalities(0),
        MultiHopTokens(),
    )
    assert torch.equal(
        hide(tokens(data)).x_text_hops, tokens(hide(data)).x_text_hops
    )

    warm = whole_graph()
    with pytest.raises(ValueError, match='ColdStartSplit'):
        hide(warm)
    warm.test_mask = data.test_mask
    with pytest.raises(ValueError, match="before 'MultiHopTokens'"):
        hide(tokens(warm))
