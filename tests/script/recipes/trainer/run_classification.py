"""In the style of the Hugging Face examples: it finds its own last checkpoint, and evaluates once more."""

import logging
import os
import sys
from dataclasses import dataclass

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


@dataclass
class ModelArguments:
    model_name_or_path: str | None = None
    train_file: str = "data/rows.pt"


def main():
    model_args, training_args = HfArgumentParser(
        (ModelArguments, TrainingArguments)
    ).parse_args_into_dataclasses()
    form = "[%(levelname)s|%(filename)s:%(lineno)s] %(asctime)s >> %(message)s"
    logging.basicConfig(format=form, handlers=[logging.StreamHandler(sys.stdout)])
    logging.warning("Training/evaluation parameters %s", training_args)
    output = training_args.output_dir
    last_checkpoint = get_last_checkpoint(output) if os.path.isdir(output) else None

    set_seed(training_args.seed)
    if model_args.model_name_or_path:
        model = BertForSequenceClassification.from_pretrained(model_args.model_name_or_path)
    else:
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        model = BertForSequenceClassification(BertConfig(vocab_size=32, max_position_embeddings=8, **sizes))
    rows = [{"input_ids": row[:-1], "labels": row[-1]} for row in torch.load(model_args.train_file)]
    trainer = Trainer(model, training_args, train_dataset=rows[:256], eval_dataset=rows[256:])
    if training_args.do_train:
        result = trainer.train(resume_from_checkpoint=last_checkpoint)
        trainer.save_model()
        trainer.log_metrics("train", result.metrics)
        trainer.save_state()
    metrics = trainer.evaluate()
    trainer.log_metrics("eval", metrics)
    trainer.save_metrics("eval", metrics)


if __name__ == "__main__":
    main()
