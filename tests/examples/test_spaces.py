"""A shrunken copy of each shipped space that uses the built-in loop."""

import csv
import random

import pytest
import torch
from PIL import Image

from tests.harness import run_trial
from trainables import retrieval, text_lines, vqa
from tune.config import load_space

# The words that shrink each space, and a score that is far from its trivial baseline.
SHRUNKEN = {
    "images": (["epochs=4", "asha=false"], 0.9),
    "text_lines": (["epochs=3", "asha=false", "params.lines=1500", "params.lr=0.01"], 0.2),
    "vqa": (["epochs=3", "asha=false", "params.questions=4000", "params.lr=0.03"], 0.5),
    "retrieval": (["epochs=2", "asha=false", "params.pairs=6000", "params.lr=3e-3"], 0.02),
    "robust": (["epochs=2", "asha=false", "params.images=1500", "params.adversarial_share=0.7"], 0.3),
    "fashion": (["epochs=2", "asha=false", "params.rows=1000", "params.batch_size=50"], 0.6),
    "tradeoff": (["epochs=2", "asha=false", "params.rows=1000", "params.channels=16"], 0.5),
    "finetune": (["epochs=3", "params.steps=4"], 0.35),
}


def run_space(space, folder, params=None, **job):
    params = params or space.params.defaults()
    return run_trial(space.trainable, folder, params, epochs=space.epochs, metric=space.metric, **job)


@pytest.mark.parametrize("name", SHRUNKEN)
def test_a_shipped_space_gives_no_warning(name):
    assert load_space(f"{name}.yaml").warnings == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "workers"), [*((name, 1) for name in SHRUNKEN), ("robust", 2), ("retrieval", 2)]
)
def test_it_learns_and_its_checkpoint_repeats_the_score(tmp_path, name, workers):
    words, bar = SHRUNKEN[name]
    space = load_space(f"{name}.yaml", words)
    run = run_space(space, tmp_path, workers=workers)
    score = run.curve(space.metric)[-1]
    assert score > bar / workers if space.mode == "max" else score < bar, score
    assert run.warnings == [] and run.exited.unread == ()

    options = {"predictions": tmp_path / "test.csv"}
    again = run_space(space, tmp_path, checkpoint=run.path(space.epochs), evaluating=True, options=options)
    assert again.exited.values[space.metric] == pytest.approx(score, abs=0.002 if workers > 1 else 0)
    assert space.metric.replace("val/", "test/") in again.exited.values
    assert len(list(csv.DictReader(options["predictions"].read_text().splitlines()))) >= 160


@pytest.mark.slow
@pytest.mark.parametrize(("name", "words"), [("images", []), ("fashion", ["params.rows=200"])])
def test_every_branch_trains(tmp_path, name, words):
    space = load_space(f"{name}.yaml", ["epochs=1", "asha=false", *words])
    samples = [space.params.sample(random.Random(seed)) for seed in range(30)]
    branches = {
        (params["optimizer"]["type"], params.get("model", {}).get("type")): params for params in samples
    }
    assert len(branches) == (4 if name == "images" else 2)
    for params in branches.values():
        assert run_space(space, tmp_path, params).curve(space.metric)


def test_the_yaml_classifier_trains_on_a_folder_of_images(tmp_path):
    for colour in ("red", "green", "blue"):
        (tmp_path / "my photos" / colour).mkdir(parents=True)
        for number in range(14):
            Image.new("RGB", (20 + number, 30), colour).save(
                tmp_path / "my photos" / colour / f"{number}.jpg"
            )
    data = f"params.data={{type: ImageFolder, root: {tmp_path}/my photos, size: 8}}"
    run = run_space(load_space("images.yaml", [data]), tmp_path / "trial")
    assert run.curve("val/swa/accuracy")[-1] == 1
    assert run.checkpoint(12)["trial"]["state"]["classes"] == ["blue", "green", "red"]


def test_the_character_error_rate_counts_edits_over_characters():
    paths = torch.tensor([[2, 2, 0, 2, 3], [0, 5, 5, 0, 0]])  # reads "112" and "4"
    scores = torch.nn.functional.one_hot(paths, 11).mT
    assert text_lines.read(scores) == ["112", "4"]
    assert text_lines.cer(scores, torch.tensor([[2, 3, 0], [6, 5, 7]])) == 3 / 5  # against "12" and "546"
    assert text_lines.edit_distance("kitten", "sitting") == 3


def test_recall_ranks_among_all_rows_and_gives_nothing_for_a_collapse():
    tops = torch.eye(12)
    assert retrieval.recall((tops, tops[[1, 0, *range(2, 12)]]), None)["recall@1"] == 10 / 12
    assert retrieval.recall((torch.ones(12, 3), torch.ones(12, 3)), None)["recall@10"] == 0


def test_the_vqa_score_is_the_soft_label_of_the_chosen_answer():
    values = vqa.score((torch.tensor([[0.0, 5.0]]), None), torch.tensor([[0.75, 0.25]]))
    assert {name: value.item() for name, value in values.items()} == {"score": 0.25, "upper_bound": 0.75}
