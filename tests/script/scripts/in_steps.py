"""Settings are globals that the command line overwrites, and the first evaluation comes before training."""

import sys
from ast import literal_eval
from pathlib import Path

learning_rate, max_iters, eval_interval, out_dir = 0.1, 10**9, 10, "."
for argument in sys.argv[1:]:
    key, value = argument[2:].split("=")
    globals()[key] = value if key == "out_dir" else literal_eval(value)
    print(f"Overriding: {key} = {value}")

loss, iter_num = 4.0, 0
while iter_num <= max_iters:
    if iter_num % eval_interval == 0:
        print(f"step {iter_num}: train loss {loss - 0.1:.4f}, val loss {loss:.4f}")
    loss -= learning_rate / 10
    print(f"iter {iter_num}: loss {loss:.4f}, time 31.20ms, mfu -100.00%")
    iter_num += 1
Path(out_dir, "ckpt.pt").write_text("weights")
