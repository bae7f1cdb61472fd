optimizer:
  lr: 1.0
epochs: 100
note: plain
decay: null
layers: [1]
