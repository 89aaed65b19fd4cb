# Two machines of four GPUs, under torchrun or SLURM; add --model and --data
# `devices` and `num_nodes` must match the launcher's counts, as in examples/slurm.sh.
data:
  fanout: [15, 10]
  batch_size: 16384
trainer:
  accelerator: gpu
  devices: 4
  num_nodes: 2
  strategy: ddp
  precision: bf16-mixed
