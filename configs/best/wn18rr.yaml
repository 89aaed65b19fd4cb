# WN18RR by ComplEx with sampled entities; give its files as --data.train, --data.val and --data.test
format_version: 2
model:
  class_path: ComplEx
  init_args:
    hidden: 512
    lr: 0.2
    penalty: 0.1
data:
  class_path: Triples
  init_args:
    negatives: 1024
    batch_size: 512
trainer:
  max_epochs: 16
  check_val_every_n_epoch: 4
