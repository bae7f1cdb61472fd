"""The sweep that the fault suite runs. It has every feature that can be combined with the others."""

from tests.sweeps import simulate, write_project

# It waits in its set-up until the sweep has been steered, so that this happens at the same point in any run.
STEERED_AT = 4
TRAINABLE = f"""
    def train(params, trial):
        Path(f"rank-{{trial.rank}}.pid").write_text(f"{{os.getpid()}}.")
        while trial.number == {STEERED_AT} and not Path("steered").exists():
            Path("to-steer").touch()
            time.sleep(0.05)
        if (width := params["width"]) > 14:
            trial.reject("too wide")
        layers = nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1)
        model = trial.prepare(nn.Sequential(*layers))
        optimizer = torch.optim.Adam(model.parameters(), lr=params["lr"])
        trial.keep(model=model, optimizer=optimizer)
        if trial.evaluating:
            trial.report({{"test/weight": trial.unwrap(model)[0].weight.sum()}})
        for epoch in trial.epochs():
            with (trial.folder / "witness").open("a") as witness:
                print(epoch, time.time(), file=witness)
            for _ in range(3):
                rows = torch.randn(16, 4)
                loss = (model(rows) - rows.sum(1, keepdim=True)).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                time.sleep(0.04 if Path("slow").exists() else 0)
            steps = trial.unwrap(model)[1].num_batches_tracked
            trial.report({{"score": -loss, "size": width, "latency": width, "steps": steps}})
    """
PARAMS = {"lr": {"loguniform": [1e-3, 1]}, "width": {"int": [2, 16]}, "heads": {"choice": [1, 2]}}
SPACE = {
    "objectives": {"score": "max", "size": "min"},
    "constraints": {"latency": {"max": 12}},
    "require": ["width % heads == 0"],
    # One is rejected, and one infeasible.
    "first_trials": [{"lr": 0.1, "width": width, "heads": 1} for width in (15, 13)],
    "repeats": 2,
    "audit": {"trials": 2},
    "checkpoints": {"front": 3},
    "epochs": 9,
    "concurrency": 1,
}
ADDED = "add={lr: 0.05, width: 6, heads: 2}"


def write_projects(folder, names, workers, seeds):
    """One for each name. They learn from the same earlier sweep, and confirm on that many `seeds`."""
    earlier = simulate(
        folder / "earlier", lambda params, epoch: -abs(params["lr"] - 0.1) - abs(params["width"] - 8) / 50,
        params=PARAMS, require=SPACE["require"], sampler="random", trials=12,
    )  # fmt: skip
    own = {"learn_from": [str(earlier.folder.path)], "confirm": {"top": 2, "seeds": seeds}}
    for name in names:
        write_project(folder / name, TRAINABLE, PARAMS, **SPACE, **own, resources={"workers": workers})
