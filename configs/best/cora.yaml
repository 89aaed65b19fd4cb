# A 16-layer GCNII with GRAND's node dropout and consistency loss, on Cora's public split
format_version: 2
model:
  class_path: GCNII
  init_args:
    hidden: 64
    layers: 16
    alpha: 0.1
    theta: 0.5
    dropout: 0.6
    input_dropout: 0.6
    node_dropout: 0.3
    consistency: 0.7
    lr: 0.01
    weight_decay: 0.0005
    layer_weight_decay: 0.01
    degree_features: false
data:
  class_path: Cora
  init_args:
    scaling: row
    adapt: false
trainer:
  max_epochs: 1000
patience: 150
calibrate: false
