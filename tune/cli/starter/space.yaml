trainable: train.py   # its function train(params, trial)
metric: val/accuracy  # a name that it reports
mode: max             # or min
trials: 16
epochs: 9             # the most that a trial trains. Weak ones are stopped earlier
params:
  batch_size: 64      # a plain value is fixed
  lr: {loguniform: [1e-4, 1e-1], default: 1e-3}  # the defaults run first, as the baseline
  width: {logint: [8, 128], default: 32}
