trainable: trainables.digits
objectives: {val/accuracy: max, train/loss: min}
constraints:
  val/accuracy: {min: 0.2}
require:
- "lr * width < 1"
repeats: 2
trials: 2
epochs: 2
learn_from: [earlier]
name: lr
output: sweeps
seed: 0
score: best
sampler: {type: auto}
asha: {grace: 1, factor: 3, promote: true, pool: 2}
resources: {workers: 1, cpus: 1.0, gpus: auto}
concurrency: 1
warm: true
torchrun: true
limits: {}
checkpoints: {keep: 3, every: 1, whole: false}
mlflow: false
params:
  lr: {loguniform: [0.01, 0.3]}
  momentum: 0.9
  width: 8
  batch_size: 32
