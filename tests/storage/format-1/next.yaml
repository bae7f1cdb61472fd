# A space around trial 3. Run it with: python -m tune.sweep space=next.yaml
trainable: trainables.digits
metric: val/accuracy
mode: max
trials: 4
epochs: 6
name: lr
sampler: {type: grid}
concurrency: 1
checkpoints: {keep: 1, every: 1}
confirm: {top: 1, seeds: 2}
params:
  lr: {choice: [0.01, 0.001, 1.0e+30, 0.1], default: 0.1}
  momentum: 0.9
  width: 8
  batch_size: 32
