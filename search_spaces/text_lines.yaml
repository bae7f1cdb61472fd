# Reads lines of handwritten digits with CTC. The score is the character error rate.
trainable: trainables.text_lines
metric: val/cer
mode: min
trials: 12
epochs: 9
asha: {grace: 3, factor: 3}  # CTC first learns to read nothing, so one epoch tells little
params:
  lines: 2000
  lr: {loguniform: [1e-3, 3e-2], default: 3e-3}
  width: {logint: [32, 96], default: 48}
  dropout: {uniform: [0, 0.4], default: 0.1}
