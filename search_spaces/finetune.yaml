# Fine-tunes a small pretrained encoder: first a new head, then the top layers. Needs the transformers extra.
trainable: trainables.finetune
metric: val/accuracy
mode: max
trials: 5
epochs: 4
asha: {grace: 2, factor: 2}  # the first rung is the end of the head's stage
checkpoints: {keep: 1}
params:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  frozen: [base.embeddings, "base.encoder.layer.[0-3]"]
  steps: 12  # in an epoch, of 2 batches each
  head_lr: {loguniform: [3e-3, 1e-1], default: 1e-2}
  lr: {loguniform: [3e-5, 1e-3], default: 1e-4}
  warmup: {uniform: [0.05, 0.4], default: 0.1}  # a share of the second stage's steps
