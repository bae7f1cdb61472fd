# Trial 3, on its own. Run it with: python -m tune.train space=best.yaml
trainable: trainables.digits
metric: val/accuracy
mode: max
trials: 1
epochs: 6
name: lr
asha: false
checkpoints: {keep: 1, every: 1}
params: {lr: 0.1, momentum: 0.9, width: 8, batch_size: 32}
