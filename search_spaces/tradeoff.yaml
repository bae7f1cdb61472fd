# Accuracy against model size on Fashion-MNIST. The result is a front: see docs/objectives.md.
trainable: trainables.tradeoff
objectives: {val/accuracy: max, size_kb: min}
constraints: {val/accuracy: {min: 0.8}}  # a model below this is of no use, however small
require: ["hidden <= 8 * channels"]
trials: 30
epochs: 9
checkpoints: {front: 8}
params:
  channels: {logint: [2, 32]}
  hidden: {logint: [8, 128]}
  lr: {loguniform: [1e-3, 5e-2]}
