# Answers generated questions about four handwritten digits. val/upper_bound is the best possible score.
trainable: trainables.vqa
metric: val/score
mode: max
trials: 12
epochs: 9
asha: {grace: 3, factor: 3}
params:
  questions: 8000
  lr: {loguniform: [3e-3, 1e-1], default: 1e-2}
  width: {logint: [48, 160], default: 64}
  clip: {loguniform: [0.05, 1], default: 0.25}
