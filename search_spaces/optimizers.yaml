# Is AdamW better than SGD on the handwritten digits, when both are tuned? Needs no download.
trainable: trainables.mlp
metric: val/loss
mode: min
trials: 40
epochs: 9
compare: optimizer.type
confirm: true
params:
  width: 128
  optimizer:
    choice:
      - {type: SGD, lr: {loguniform: [0.01, 3]}, momentum: {uniform: [0, 0.95]}}
      - {type: AdamW, lr: {loguniform: [3e-4, 0.1]}, weight_decay: {loguniform: [1e-3, 1]}}
