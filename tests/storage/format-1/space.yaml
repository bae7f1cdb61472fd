trainable: trainables.digits
metric: val/accuracy
mode: max
trials: 4
epochs: 6
name: lr
output: sweeps
seed: 0
score: best
sampler: {type: grid}
asha: {grace: 1, factor: 3}
resources: {workers: 1, cpus: 1.0, gpus: auto}
concurrency: 1
warm: true
limits: {target: 0.85}
checkpoints: {keep: 1, every: 1}
mlflow: {}
confirm: {top: 1, seeds: 2}
params:
  lr: {choice: [0.01, 0.001, 1.0e+30, 0.1]}
  momentum: 0.9
  width: 8
  batch_size: 32
