# GRAND with its published settings, on PubMed's public split
format_version: 2
model:
  class_path: GRAND
  init_args:
    hidden: 32
    steps: 5
    norm: batch
    dropout: 0.8
    input_dropout: 0.6
    node_dropout: 0.5
    consistency: 1.0
    consistency_samples: 4
    consistency_temperature: 0.2
    lr: 0.2
    weight_decay: 0.0005
    degree_features: false
data:
  class_path: PubMed
  init_args:
    scaling: row
    adapt: false
trainer:
  max_epochs: 5000
patience: 100
monitor: val/loss
calibrate: false
