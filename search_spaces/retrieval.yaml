# Matches the halves of Fashion-MNIST photographs. The score is that of the averaged (EMA) weights.
trainable: trainables.retrieval
metric: val/ema/recall@1
mode: max
trials: 12
epochs: 9
asha: {grace: 3, factor: 3}
params:
  pairs: 16000
  lr: {loguniform: [5e-4, 1e-2], default: 1e-3}
  temperature: {loguniform: [0.02, 0.3], default: 0.1}
  ema: {choice: [0.9, 0.97]}
  size: {choice: [32, 64]}
  width: 256
