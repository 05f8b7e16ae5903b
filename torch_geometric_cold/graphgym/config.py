from dataclasses import replace
from typing import Any

from torch_geometric.graphgym import cfg
from torch_geometric.graphgym.register import register_config
from yacs.config import CfgNode

from torch_geometric_cold.estimators.embedder.recipe import RECIPES as COCOMG
from torch_geometric_cold.estimators.supervised.recipe import (
    RECIPES as NTSFORMER,
)
from torch_geometric_cold.utils import require_choice

OVERRIDES = (
    'num_hops',
    'num_experts',
    'heads',
    'teaching',
    'balance',
    'order',
    'tau',
    'alpha',
    'beta',
    'gamma',
    'guide',
)


def current_recipe() -> Any:
    """The estimator's recipe for the configured network."""
    recipes: Any = COCOMG if cfg.model.type == 'cocomg' else NTSFORMER
    require_choice(list(recipes), recipe=cfg.cold.recipe)
    recipe = recipes[cfg.cold.recipe]
    given = {key: cfg.cold[key] for key in OVERRIDES if hasattr(recipe, key)}
    return replace(recipe, **{k: v for k, v in given.items() if v is not None})


@register_config('cold')
def set_cold_config(config: CfgNode) -> None:
    config.cold = CfgNode(
        {
            'num_val': 0.1,
            'num_test': 0.1,
            'num_labeled': 0.2,
            # A recipe's name, and settings that override its own.
            'recipe': 'default',
            **dict.fromkeys(OVERRIDES),
            # The entries that each row of CoCoMG's proximity keeps.
            'top_k': 64,
            # Set by the loader, for the networks.
            'widths': [],
            'num_views': 1,
        }
    )


# GraphGym filled its config on import, before this group was registered.
set_cold_config(cfg)
