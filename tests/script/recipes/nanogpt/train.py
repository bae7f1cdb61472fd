"""In nanoGPT's style: settings are globals, data is a memmap, and a save follows the print of a new best."""

import os
import time

import numpy as np
import torch
from torch import nn

out_dir, dataset, init_from, eval_only = "out", "chars", "scratch", False
max_iters, eval_interval, log_interval = 600, 100, 50
batch_size, block_size, n_embd, learning_rate, dropout = 16, 8, 32, 1e-3, 0.0
exec(open("configurator.py").read())

torch.manual_seed(1337)
os.makedirs(out_dir, exist_ok=True)


def get_batch(split, size, generator=None):
    data = np.memmap(os.path.join("data", dataset, f"{split}.bin"), dtype=np.uint16, mode="r")
    starts = torch.randint(len(data) - block_size, (size,), generator=generator)
    rows = torch.stack([torch.from_numpy(data[i : i + block_size + 1].astype(np.int64)) for i in starts])
    return rows[:, :-1], rows[:, -1]


@torch.no_grad()
def estimate_loss(split):
    model.eval()
    x, y = get_batch(split, 256, torch.Generator().manual_seed(0))
    loss = nn.functional.cross_entropy(model(x), y).item()
    model.train()
    return loss


layers = (
    nn.Flatten(),
    nn.Dropout(dropout),
    nn.Linear(block_size * n_embd, 128),
    nn.GELU(),
    nn.Linear(128, 128),
)
model = nn.Sequential(nn.Embedding(128, n_embd), *layers)
optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate)
iter_num, best_val_loss = 0, 1e9
if init_from == "resume":
    model.load_state_dict(torch.load(os.path.join(out_dir, "ckpt.pt"))["model"])

while True:
    if iter_num % eval_interval == 0:
        losses = {split: estimate_loss(split) for split in ("train", "val")}
        print(f"step {iter_num}: train loss {losses['train']:.4f}, val loss {losses['val']:.4f}")
        if losses["val"] < best_val_loss:
            best_val_loss = losses["val"]
            if iter_num > 0:
                print(f"saving checkpoint to {out_dir}")
                torch.save(
                    {"model": model.state_dict(), "iter_num": iter_num}, os.path.join(out_dir, "ckpt.pt")
                )
    if eval_only or iter_num == max_iters:
        break
    began = time.time()
    x, y = get_batch("train", batch_size)
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if iter_num % log_interval == 0:
        print(f"iter {iter_num}: loss {loss.item():.4f}, time {(time.time() - began) * 1000:.2f}ms")
    iter_num += 1
