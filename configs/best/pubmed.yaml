# APPNP with heavy input dropout and GRAND's consistency loss, on PubMed's public split
format_version: 1
model:
  class_path: APPNP
  init_args:
    hidden: 64
    steps: 10
    alpha: 0.15
    dropout: 0.5
    input_dropout: 0.9
    consistency: 1.0
    consistency_temperature: 0.2
    lr: 0.05
    weight_decay: 0.0003
data:
  class_path: PubMed
  init_args:
    scaling: row
trainer:
  max_epochs: 1000
patience: 200
