"""GraphGym's usual main script, with one more import."""

from torch_geometric import seed_everything
from torch_geometric.graphgym import (
    cfg,
    create_model,
    load_cfg,
    parse_args,
    set_out_dir,
    set_run_dir,
)
from torch_geometric.graphgym.train import GraphGymDataModule, train

import torch_geometric_cold.graphgym  # noqa: F401

args = parse_args()
load_cfg(cfg, args)
set_out_dir(cfg.out_dir, args.cfg_file)
set_run_dir(cfg.out_dir)
seed_everything(cfg.seed)
datamodule = GraphGymDataModule()
model = create_model()
cfg.params = sum(param.numel() for param in model.parameters())
train(model, datamodule)
