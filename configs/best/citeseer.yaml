# GRAND with its published settings, on CiteSeer's public split
format_version: 2
model:
  class_path: GRAND
  init_args:
    hidden: 32
    steps: 2
    dropout: 0.2
    input_dropout: 0.0
    node_dropout: 0.5
    consistency: 0.7
    consistency_samples: 2
    consistency_temperature: 0.3
    lr: 0.01
    weight_decay: 0.0005
    degree_features: false
data:
  class_path: CiteSeer
  init_args:
    scaling: row
    adapt: false
trainer:
  max_epochs: 5000
patience: 200
monitor: val/loss
calibrate: false
