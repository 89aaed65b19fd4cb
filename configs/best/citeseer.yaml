# APPNP with GRAND's node dropout and consistency loss, on CiteSeer's public split
format_version: 1
model:
  class_path: APPNP
  init_args:
    hidden: 64
    steps: 4
    alpha: 0.15
    dropout: 0.2
    input_dropout: 0.2
    node_dropout: 0.5
    consistency: 0.7
    consistency_temperature: 0.3
    lr: 0.01
    weight_decay: 0.0005
data:
  class_path: CiteSeer
  init_args:
    scaling: row
trainer:
  max_epochs: 1500
patience: 200
