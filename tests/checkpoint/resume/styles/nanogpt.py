"""Restarts. nanoGPT: get_lr from an iteration derived from the epoch, and estimate_loss."""

import math
import time
from contextlib import nullcontext

import torch
from common import X, error, net

eval_interval, eval_iters, warmup_iters, lr_decay_iters = 5, 3, 4, 30
ctx = nullcontext()


def get_batch():
    x = X[torch.randint(len(X), (16,))]
    return x, x.sin()


def train(params, trial):
    model = net()
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], betas=(0.9, 0.95))
    scaler = torch.amp.GradScaler("cpu", enabled=False)
    trial.keep(model=model, optimizer=optimizer, scaler=scaler)

    def get_lr(it):
        if it < warmup_iters:
            return params["lr"] * (it + 1) / (warmup_iters + 1)
        ratio = (it - warmup_iters) / (lr_decay_iters - warmup_iters)
        return params["lr"] * (0.1 + 0.45 * (1 + math.cos(math.pi * ratio)))

    @torch.no_grad()
    def estimate_loss():
        model.eval()
        losses = torch.zeros(eval_iters)
        for k in range(eval_iters):
            x, y = get_batch()
            losses[k] = (model(x) - y).square().mean()
        model.train()
        return losses.mean()

    t0, local_iter_num, running_mfu = time.time(), 0, -1.0
    for epoch in trial.epochs():
        for iter_num in range((epoch - 1) * eval_interval, epoch * eval_interval):
            for group in optimizer.param_groups:
                group["lr"] = get_lr(iter_num)
            model.train()
            x, y = get_batch()
            with ctx:
                loss = (model(x) - y).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad(set_to_none=True)
            t1 = time.time()
            dt, t0 = t1 - t0, t1
            if local_iter_num >= 2:
                running_mfu = dt if running_mfu == -1.0 else 0.9 * running_mfu + 0.1 * dt
            print(f"iter {iter_num}: loss {loss.item():.4f}, mfu {running_mfu:.2f}")
            local_iter_num += 1
        trial.report({"val/loss": estimate_loss(), "score": error(model, params)})
