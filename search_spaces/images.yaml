# An image classifier with no Python of its own: the parameters are the settings of tune.fit.
# For your own images, in a folder for each class: 'params.data={type: ImageFolder, root: photos}'
trainable: tune.fit
metric: val/accuracy
mode: max
trials: 16
epochs: 12
asha: {grace: 4, factor: 3}
params:
  data: {type: Digits}
  batch_size: 32
  model:
    choice:
      - {type: ConvNet, channels: [16, 32], dropout: {uniform: [0, 0.5], default: 0.1}}
      - {type: MLP, width: {logint: [32, 256]}}
  augment:
    train: {type: RandomShift, pixels: 1, p: {uniform: [0, 0.5], default: 0.2}}
  criterion: {type: CrossEntropyLoss, label_smoothing: 0.1}
  optimizer:
    choice:
      - {type: AdamW, lr: {loguniform: [1e-3, 3e-2], default: 3e-3}}
      - {type: SGD, lr: {loguniform: [1e-2, 0.3]}, momentum: 0.9}
  scheduler: {type: CosineAnnealingLR, T_max: null}  # null: the number of epochs
  metrics: [accuracy]
  swa: 4  # averages the weights from this epoch on, and reports val/swa/accuracy
  save:
    best: {val/swa/accuracy: max}
  callbacks: [Images]
