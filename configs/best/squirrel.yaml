# Dir-GNN's Squirrel settings, against the edges; duplicate nodes leak between the splits
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: 128
    layers: 4
    normalization: directed
    self_loops: false
    jump: max
    l2: true
    dropout: 0.0
    weight_decay: 0.0
    lr: 0.01
    degree_features: false
data:
  class_path: Squirrel
  init_args:
    variant: geom-gcn
    split: geom-gcn
    direction: reverse
    scaling: none
    adapt: false
trainer:
  max_epochs: 800
patience: 150
calibrate: false
