# Four residual GraphSAGE layers with batch norm and degree features, on Tolokers
format_version: 2
model:
  class_path: GraphSAGE
  init_args:
    hidden: 32
    layers: 4
    head: true
    residual: true
    norm: batch
    dropout: 0.3
    input_dropout: 0.0
    degree_features: true
    lr: 0.01
    weight_decay: 0.0
data:
  class_path: Tolokers
  init_args:
    adapt: true
    scaling: tamed
trainer:
  max_epochs: 300
patience: 75
monitor: val/auroc
calibrate: false
