"""Pairs of ranks that leave their group and exit while gloo's threads get hardly any CPU. Prints how many failed."""

import gc
import os
import sys

import psutil
import torch.distributed as dist

from eft.models import hardware

groups = []  # DeepSpeed keeps the group too, and so its threads outlive `destroy_process_group`


def be_a_rank(rank, store):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", WORLD_SIZE="2", RANK=str(rank))
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[rank % len(cores)]])
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    groups.append(dist.group.WORLD)
    dist.barrier()
    for thread in {each.id for each in psutil.Process().threads()} - {os.getpid()}:
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    hardware.leave_ranks()
    sys.exit()


gc.freeze()  # for a quick exit
failures = 0
for trial in range(8):
    ranks = [os.fork() or be_a_rank(rank, f"{sys.argv[1]}/{trial}") for rank in range(2)]
    failures += sum(os.waitpid(pid, 0)[1] != 0 for pid in ranks)
print(failures)
