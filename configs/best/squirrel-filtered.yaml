# A GCN with separate weights per direction and heavy input dropout, on filtered Squirrel
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: 64
    layers: 3
    head: true
    directed: true
    normalization: directed
    norm: batch
    dropout: 0.5
    input_dropout: 0.95
    lr: 0.01
    weight_decay: 0.0005
    degree_features: false
data:
  class_path: Squirrel
  init_args:
    variant: filtered
    direction: forward
    scaling: none
    adapt: false
trainer:
  max_epochs: 600
patience: 200
calibrate: false
