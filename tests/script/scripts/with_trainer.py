import json
from pathlib import Path

import torch
from transformers import HfArgumentParser, Trainer, TrainingArguments


class Line(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
data = [{"x": x, "labels": 2 * x} for x in torch.linspace(-1, 1, 32)[:, None]]
trainer = Trainer(Line(1, 1), args, train_dataset=data, eval_dataset=data)
trainer.train()
losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
Path(args.output_dir, "losses.json").write_text(json.dumps(losses))
