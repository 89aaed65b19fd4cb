# APPNP with GRAND's node dropout and consistency loss, on PubMed's public split
format_version: 1
model:
  class_path: APPNP
  init_args:
    hidden: 32
    steps: 6
    alpha: 0.1
    dropout: 0.5
    input_dropout: 0.5
    node_dropout: 0.5
    consistency: 1.0
    consistency_temperature: 0.2
    lr: 0.05
    weight_decay: 0.0005
data:
  class_path: PubMed
  init_args:
    scaling: row
trainer:
  max_epochs: 600
patience: 100
