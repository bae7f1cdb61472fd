# The settings of the paper.
data: {path: data/points.pt, train_rows: 48}
model:
  widths: [64]
optim:
  lr: 0.001
  weight_decay: 0.0
train:
  epochs: 100
  steps: 1000
