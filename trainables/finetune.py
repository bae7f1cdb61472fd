"""Fine-tunes a pretrained Hugging Face encoder in two stages. Needs the `transformers` extra.

The task: which package of Python's standard library is this docstring from? Replace `sentences` with yours.
"""

import ast
import random
import sysconfig
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import StackDataset
from transformers import AutoModel, AutoTokenizer

import tune

PACKAGES = ["asyncio", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "xml"]
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@tune.cache
def sentences() -> dict[str, list[tuple[str, int]]]:
    """Up to 150 docstrings from each package. No text occurs twice, so none is in two splits."""
    labelled: dict[str, int] = {}
    for label, package in enumerate(PACKAGES):
        files = sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py"))
        trees = [ast.parse(file.read_bytes()) for file in files if "test" not in file.parts[-3:-1]]
        nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, DOCUMENTED)]
        texts = sorted({" ".join((ast.get_docstring(node) or "").split()[:12]) for node in nodes} - {""})
        labelled |= dict.fromkeys(random.Random(0).sample(texts, min(150, len(texts))), label)
    rows = random.Random(0).sample(list(labelled.items()), len(labelled))
    return {"val": rows[:160], "test": rows[160:320], "train": rows[320:]}


@tune.cache
def tokens(pretrained: str, split: str) -> StackDataset:
    texts, labels = zip(*sentences()[split], strict=True)
    tokenizer = AutoTokenizer.from_pretrained(pretrained)
    encoded = tokenizer(list(texts), padding=True, truncation=True, max_length=16, return_tensors="pt")
    return StackDataset(ids=encoded["input_ids"], mask=encoded["attention_mask"], label=labels)  # type: ignore[arg-type]


class Classifier(nn.Module):
    def __init__(self, pretrained: str) -> None:
        super().__init__()
        self.base = AutoModel.from_pretrained(pretrained)
        self.base.pooler = None  # unused, and DDP would wait for its gradients
        self.head = nn.Linear(self.base.config.hidden_size, len(PACKAGES))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.base(input_ids=ids, attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    trial.state["classes"] = PACKAGES
    head = {"freeze": "base", "optimizer": {"type": "AdamW", "lr": params["head_lr"]}}
    top = {
        "freeze": params["frozen"],
        "optimizer": {"type": "AdamW", "lr": params["lr"]},
        "scheduler": {"type": "PolynomialLR", "total_iters": None, "interval": "step"},
        "warmup": params["warmup"],
    }
    tune.fit(
        trial,
        model=Classifier(params["pretrained"]),
        data={split: tokens(params["pretrained"], split) for split in sentences()},
        batch_size=16,
        accumulate=2,
        steps_per_epoch=params["steps"],
        stages=[{"name": "head", "epochs": 2, **head}, {"name": "top", **top}],
        clip=1.0,
        metrics="accuracy",
        save={"last": False},  # these checkpoints are large
    )
