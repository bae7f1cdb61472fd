"""The processes that run a trainable, so that nothing which one attempt does can reach the next.

    caller ── supervisor ── template ── attempt
              ends them all  has imported  a fork: one run of train(),
                             the trainable then it exits

The caller is a TorchTrainer's worker or a command such as `tune.check`. Start with `launcher.py`, which
is the caller's side, and then read `template.py`. It needs torch alone, and may import `trial` and below.
"""
