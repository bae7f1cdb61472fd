# A small CNN on Fashion-MNIST, with a choice of optimizer. It takes a while: see docs/examples.md.
trainable: trainables.fashion
metric: val/accuracy
mode: max
trials: 6
epochs: 14
asha: {grace: 2, factor: 3}
params:
  batch_size: 128
  dropout: {uniform: [0.1, 0.25], default: 0.15}
  shifted: {uniform: [0, 0.4], default: 0.2}  # the share of images that are moved by a pixel
  optimizer:  # lr is the peak of a one-cycle schedule
    choice:
      - type: AdamW
        lr: {loguniform: [3e-3, 1.2e-2], default: 6e-3}
        weight_decay: {loguniform: [0.03, 0.15], default: 0.06}
      - type: SGD
        lr: {loguniform: [0.05, 0.3]}
        weight_decay: {loguniform: [2e-4, 1e-3]}
        momentum: 0.9
        nesterov: true
