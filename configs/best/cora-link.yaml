# Cora's links, split 70/10/20 and ranked as in OGB, by the common-neighbour decoder over APPNP
format_version: 2
model:
  class_path: APPNP
  init_args:
    hidden: 256
    layers: 1
    steps: 2
    alpha: 0.3
    input_dropout: 0.8
    edge_dropout: 0.0
    lr: 0.01
    link_decoder: ncn
    link_decoder_args:
      hidden: 64
      dropout: 0.05
    degree_features: false
data:
  class_path: Cora
  init_args:
    task: link
    val_size: 0.1
    test_size: 0.2
    rank_against: sampled
    negatives: 2
    scaling: l2
    adapt: false
trainer:
  max_epochs: 80
patience: 80
calibrate: false
