out_dir: results
accelerator: cpu
dataset:
  format: cold
  name: synthetic  # Or a dataset's name, or a graph file.
  task: node
  task_type: classification
model:
  type: ntsformer  # Or cocomg.
gnn:
  layers_mp: 2
  dim_inner: 32
  dropout: 0.2
cold:
  recipe: default  # Or paper.
  num_labeled: 0.5
optim:
  base_lr: 0.01
  max_epoch: 30
train:
  enable_ckpt: false
