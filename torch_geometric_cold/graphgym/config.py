from torch_geometric.graphgym import cfg
from torch_geometric.graphgym.register import register_config
from yacs.config import CfgNode


@register_config('cold')
def set_cold_config(config: CfgNode) -> None:
    config.cold = CfgNode(
        {
            'num_val': 0.1,
            'num_test': 0.1,
            'num_labeled': 0.2,
            # NTSFormer.
            'num_hops': 2,
            'num_experts': 6,
            'heads': 2,
            'teaching': 1.0,
            'balance': 0.1,
            # CoCoMG.
            'order': 2,
            'top_k': 64,
            'tau': 1.0,
            'beta': 0.2,
            'gamma': 0.1,
            # Set by the loader, for the networks.
            'widths': [],
            'num_views': 1,
        }
    )


# GraphGym filled its config on import, before this group was registered.
set_cold_config(cfg)
