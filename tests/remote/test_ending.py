from tests.sweeps import simulate
from tune.remote.entry import _JobView
from tune.remote.request import JobRequest


def test_a_jobs_ending_gives_commands_in_place_of_the_heads_paths(here, capsys):
    record = simulate("sweeps", lambda params, epoch: params["x"], crash_after=12)
    request = JobRequest.model_construct(cluster="my lab.yaml", job="abc123", verbosity=1)
    _JobView(request).show_ending(record, None)
    shown = capsys.readouterr().out
    assert "Best of" in shown and "Checkpoint" not in shown
    folder = record.folder.path.relative_to(here)
    assert shown.splitlines()[-2:] == [
        "Fetch       python -m tune.remote 'cluster=my lab.yaml' fetch=abc123",
        f"Resume      python -m tune.sweep 'cluster=my lab.yaml' resume={folder}",
    ]
