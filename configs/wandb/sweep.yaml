# A W&B sweep: `wandb sweep configs/wandb/sweep.yaml`, then `wandb agent` with the id it prints.
project: gnn-zoo
program: zoo
method: bayes
run_cap: 40
metric:
  name: val/acc
  goal: maximize
parameters:
  model.hidden:
    values: [16, 64, 256]
  model.dropout:
    distribution: uniform
    min: 0.0
    max: 0.8
  model.lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.05
  model.weight_decay:
    distribution: log_uniform_values
    min: 0.00001
    max: 0.01
command:
  - ${env}
  - ${program}
  - fit
  - --model=GCN
  - --data=Cora
  - --wandb=gnn-zoo
  - ${args}
