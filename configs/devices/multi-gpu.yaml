# Every GPU of one machine, with sampling; add --model and --data
# The batch size counts the nodes of all devices together.
data:
  fanout: [15, 10]
  batch_size: 8192
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
  precision: bf16-mixed
