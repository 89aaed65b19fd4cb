# A four-layer GCN with batch norm and heavy input dropout, on filtered Chameleon
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: 64
    layers: 4
    head: true
    norm: batch
    dropout: 0.5
    input_dropout: 0.8
    lr: 0.01
    weight_decay: 0.0005
    degree_features: false
data:
  class_path: Chameleon
  init_args:
    variant: filtered
    direction: undirected
    scaling: none
    adapt: false
trainer:
  max_epochs: 300
patience: 100
calibrate: false
