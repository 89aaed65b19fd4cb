# Labonne's chapter 6 GCN for Chameleon's log10 traffic: along the edges, the last epoch
format_version: 2
model:
  class_path: GCN
  init_args:
    hidden: [512, 256, 128]
    head: true
    dropout: [0.5, 0.5, 0.0]
    input_dropout: 0.0
    lr: 0.02
    weight_decay: 0.0005
    degree_features: false
data:
  class_path: Chameleon
  init_args:
    task: regression
    variant: geom-gcn
    direction: forward
    scaling: none
    scale_target: false
    split: random
    val_size: 200
    test_size: 500
    adapt: false
trainer: {max_epochs: 201}
patience: 0
keep: last
calibrate: false
