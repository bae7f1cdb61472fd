"""Seeds that depend on where a trial is, and not on what ran before."""

import hashlib
import random

import numpy as np
import torch


def derive(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
