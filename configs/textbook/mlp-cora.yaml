# Labonne's chapter 5 MLP, which sees no edges, with the settings of textbook/gcn-cora
format_version: 2
model:
  class_path: MLP
  init_args: {hidden: 16, dropout: 0.0, lr: 0.01, weight_decay: 0.0005, degree_features: false}
data:
  class_path: Cora
  init_args: {scaling: none, adapt: false}
trainer: {max_epochs: 101}
patience: 0
keep: last
calibrate: false
