# LoRA on a small public language model. Needs the lora extra. docs/large-models.md explains what is stored.
trainable: trainables.lora
metric: val/loss
mode: min
trials: 6
epochs: 3
params:
  pretrained: distilbert/distilgpt2
  steps: 8  # in an epoch
  batch_size: 4
  held_out_rows: 48
  lr: {loguniform: [1e-4, 1e-2], default: 3e-4}
  rank: {choice: [4, 8, 16], default: 8}
  dropout: {uniform: [0, 0.2], default: 0.05}
