# Tunes the learning rate at three widths, to predict it for a wider network. Needs no download.
# Afterwards: python -m tune.report sweep=last extrapolate=1024
trainable: trainables.mlp
metric: val/loss
mode: min
trials: 45
epochs: 6
compare: width
asha: false  # the prediction goes by finished trials
params:
  width: {choice: [64, 128, 256]}
  optimizer: {type: Adam, lr: {loguniform: [1e-3, 0.1]}}
