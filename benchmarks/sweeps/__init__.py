"""One Fashion-MNIST sweep, run four ways. `python -m benchmarks.sweep_speed` compares them."""

TRIALS, EPOCHS, FACTOR, AT_ONCE = 24, 9, 3, 2
RANGES = {"lr": (1e-3, 0.5), "momentum": (0.5, 0.95), "weight_decay": (1e-6, 1e-2)}
LOG_SCALE = {"lr", "weight_decay"}
