"""Resumes. A compiled model."""

import torch
import torch._inductor.compile_fx  # else each attempt spends a second on that
from common import batches, error, net, update


def train(params, trial):
    model = net()
    optimizer = torch.optim.Adam(model.parameters(), params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    fast = torch.compile(model, backend="aot_eager", fullgraph=True)
    for _ in trial.epochs():
        for x in batches():
            update(fast, optimizer, x)
        trial.report({"score": error(model, params)})
