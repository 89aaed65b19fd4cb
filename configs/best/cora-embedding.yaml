# Label-free vectors of Cora by CCA-SSG, from a linear map and ten steps of personalised PageRank
format_version: 2
model:
  class_path: APPNP
  init_args:
    hidden: 512
    layers: 1
    steps: 10
    alpha: 0.1
    dropout: 0.0
    lr: 0.002
    embedding_loss: cca
    embedding_loss_args:
      decorrelation: 0.001
      drop_edges: 0.4
      drop_columns: 0.3
    degree_features: false
data:
  class_path: Cora
  init_args:
    task: embedding
    scaling: row
    adapt: false
trainer:
  max_epochs: 35
  check_val_every_n_epoch: 5
calibrate: false
