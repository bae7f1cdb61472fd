# Adversarial training on Fashion-MNIST. The score is the accuracy under a 10-step PGD attack.
trainable: trainables.robust
metric: val/robust/accuracy
mode: max
trials: 12
epochs: 9
asha: {grace: 3, factor: 3}
params:
  images: 6000
  lr: {loguniform: [3e-4, 1e-2], default: 1e-3}
  adversarial_share: {uniform: [0, 1], default: 0}  # so the baseline is ordinary training
  width: {logint: [64, 256], default: 128}
