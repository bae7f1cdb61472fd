# Tunes a small network on scikit-learn's handwritten digits. Needs no download.
trainable: trainables.digits
metric: val/accuracy
mode: max
trials: 24
epochs: 9
params:
  lr: {loguniform: [1e-3, 1], default: 0.01}
  momentum: {uniform: [0.5, 0.95], default: 0.9}
  width: {logint: [32, 512], default: 64}
  batch_size: 32
