"""Fine-tunes a pretrained language model with LoRA. Needs the `lora` extra.

The task: write docstrings as Python's standard library does. Replace `tokens` with your own texts.
"""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader, RandomSampler
from transformers import AutoModelForCausalLM, AutoTokenizer

import tune
from trainables.finetune import sentences

LENGTH = 32


@tune.cache  # loaded once. Each trial gets a copy, which shares its memory
def base(pretrained: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(pretrained)


@tune.cache
def tokens(pretrained: str, split: str) -> Any:
    """Rows of equal length, cut from the split's texts."""
    tokenizer = AutoTokenizer.from_pretrained(pretrained)
    texts = [text + tokenizer.eos_token for text, _ in sentences()[split]]
    stream = [token for row in tokenizer(texts)["input_ids"] for token in row]
    return torch.tensor(stream).unfold(0, LENGTH, LENGTH)


def train(params: dict[str, Any], trial: tune.Trial) -> None:
    rank, pretrained = params["rank"], params["pretrained"]
    config = LoraConfig(r=rank, lora_alpha=2 * rank, lora_dropout=params["dropout"], task_type="CAUSAL_LM")
    model = trial.prepare(get_peft_model(base(pretrained), config))
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], lr=params["lr"])
    trial.keep(model=model, optimizer=optimizer)
    rows = tokens(pretrained, "train")
    sampler = RandomSampler(rows, num_samples=params["steps"] * params["batch_size"])
    for _ in trial.epochs():
        model.train()
        for batch in trial.shard(DataLoader(rows, params["batch_size"], sampler=sampler)):
            loss = loss_of(model, batch.to(trial.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            trial.report({"train/loss": loss}, weight=len(batch))
        validate(model, "val", params, trial)
    if trial.evaluating:
        validate(model, "val", params, trial)
        validate(model, "test", params, trial)


def loss_of(model: Any, batch: torch.Tensor) -> Any:
    return model(input_ids=batch, labels=batch).loss


@torch.no_grad()
def validate(model: Any, split: str, params: dict[str, Any], trial: tune.Trial) -> None:
    model.eval()
    rows = tokens(params["pretrained"], split)[: params["held_out_rows"]]
    for batch in trial.shard(DataLoader(rows, 16), even=False):
        trial.report({f"{split}/loss": loss_of(model, batch.to(trial.device))}, weight=len(batch))
