# Luo et al.'s tuned GCN, twelve residual layers with batch norm, on Minesweeper
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: 64
    layers: 12
    head: true
    residual: linear
    norm: batch
    dropout: 0.2
    input_dropout: 0.0
    lr: 0.01
    weight_decay: 0.0
    degree_features: false
data:
  class_path: Minesweeper
  init_args:
    scaling: none
    adapt: false
trainer:
  max_epochs: 1500
  check_val_every_n_epoch: 5
patience: 400
monitor: val/auroc
calibrate: false
