trainable: trainables.digits
metric: val/accuracy
mode: max
trials: 3
epochs: 3
name: lr
output: sweeps
seed: 0
score: best
sampler: {type: grid}
callbacks:
- {type: ray.tune.logger.CSVLoggerCallback}
asha: {grace: 1, factor: 2, promote: true, pool: 2}
resources: {workers: 1, cpus: 1.0, gpus: auto}
concurrency: 1
warm: true
limits: {}
checkpoints: {keep: 3, every: 1}
mlflow: false
params:
  lr: {choice: [0.03, 0.01, 0.001]}
  momentum: 0.9
  width: 8
  batch_size: 32
