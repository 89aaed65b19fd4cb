# Dir-GNN's Chameleon settings, against the edges; duplicate nodes leak between the splits
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: 128
    layers: 5
    normalization: directed
    self_loops: false
    jump: max
    l2: true
    dropout: 0.0
    weight_decay: 0.0
    lr: 0.005
    degree_features: false
data:
  class_path: Chameleon
  init_args:
    variant: geom-gcn
    split: geom-gcn
    direction: reverse
    scaling: none
    adapt: false
trainer:
  max_epochs: 1000
patience: 200
calibrate: false
