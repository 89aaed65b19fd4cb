# A directed GCN for Chameleon's log10 traffic, on the textbook's random split; duplicate nodes leak
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: 64
    layers: 3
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
    task: regression
    variant: geom-gcn
    direction: reverse
    scaling: none
    split: random
    val_size: 200
    test_size: 500
    adapt: false
trainer:
  max_epochs: 600
patience: 150
calibrate: false
