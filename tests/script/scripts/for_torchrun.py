import os
import sys

import psutil
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
assert dist.is_torchelastic_launched() and os.environ["MASTER_ADDR"] == "127.0.0.1"
assert os.environ["LOCAL_RANK"] == str(dist.get_rank()) and torch.get_num_threads() == 1
for process in (psutil.Process(), *psutil.Process().parents()[:2]):  # and its supervisor
    assert all(one.laddr.ip.endswith("127.0.0.1") for one in process.net_connections())
for epoch in range(1, 4):
    total = torch.tensor(float(sys.argv[1]) * (dist.get_rank() + 1) / epoch)
    dist.all_reduce(total)
    print(f"loss={total + 100 * dist.get_rank()}")
dist.destroy_process_group()
