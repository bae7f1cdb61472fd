#!/bin/bash
# From your project's folder, with its environment active: sbatch sweep.sbatch space=lr.yaml
#SBATCH --nodes=2
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec python -m tune.sweep resume=last "$@"
