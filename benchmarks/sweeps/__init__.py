"""One Fashion-MNIST sweep, run several ways. `python -m benchmarks.sweep_speed` compares them."""

import os

FACTOR, AT_ONCE = 3, 2
TRIALS = int(os.environ.get("BENCHMARK_TRIALS", "24"))
EPOCHS = int(os.environ.get("BENCHMARK_MOST_EPOCHS", "9"))
SEED = int(os.environ.get("BENCHMARK_SEED", "0"))
RANGES = {"lr": (1e-3, 0.5), "momentum": (0.5, 0.95), "weight_decay": (1e-6, 1e-2)}
LOG_SCALE = {"lr", "weight_decay"}
