# Labonne's chapter 6 GCN on Cora: 16 wide, no dropout, unscaled features, the last epoch
format_version: 2
model:
  class_path: GCN
  init_args: {hidden: 16, dropout: 0.0, lr: 0.01, weight_decay: 0.0005, degree_features: false}
data:
  class_path: Cora
  init_args: {scaling: none, adapt: false}
trainer: {max_epochs: 101}
patience: 0
keep: last
calibrate: false
