"""The ranks of one training job, and what they say to each other."""

import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

CPU = torch.device("cpu")


@dataclass
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    def load(self, numbers: np.ndarray) -> Tensor:
        """From pinned memory, the copy to a GPU queues behind the previous step and keeps nobody waiting."""
        tensor = torch.from_numpy(numbers)
        return (tensor if self.device == CPU else tensor.pin_memory().to(self.device, non_blocking=True)).long()

    def gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor of one shape, joined along the first dimension."""
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    def gather_uneven(self, tensors: list[Tensor]) -> list[Tensor]:
        """`gather` for several tensors of 32-bit values whose lengths differ by rank, in two exchanges."""
        if self.size == 1:
            return tensors
        sizes = self.gather(torch.tensor([[tensor.numel() for tensor in tensors]], device=self.device))
        packed = torch.cat([tensor.flatten().view(torch.int32) for tensor in tensors])
        padded = torch.nn.functional.pad(packed, (0, int(sizes.sum(1).max()) - len(packed)))
        by_rank = [
            row[: sum(own)].split(own) for row, own in zip(self.gather(padded[None]), sizes.tolist(), strict=True)
        ]
        return [
            torch.cat(parts).view(tensor.dtype).view(-1, *tensor.shape[1:])
            for tensor, parts in zip(tensors, zip(*by_rank, strict=True), strict=True)
        ]

    def sum(self, *numbers: float) -> list[float]:
        return self.gather(torch.tensor([numbers], dtype=torch.float64, device=self.device)).sum(0).tolist()


@contextmanager
def join_ranks(use_gpu: bool, timeout_seconds: int) -> Iterator[Ranks]:
    """Meet the other ranks at the address that TorchDistributor has put in the environment."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    ranks = Ranks(rank, size, torch.device("cuda", 0) if use_gpu else CPU)
    if size == 1:
        yield ranks
        return
    host, port = socket.gethostbyname(os.environ["MASTER_ADDR"]), int(os.environ["MASTER_PORT"])
    if ipaddress.ip_address(host).is_loopback:
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # Left to itself, the store listens on every interface.
    listener = socket.create_server((host, port)).detach() if rank == 0 else None
    timeout = timedelta(seconds=timeout_seconds)
    store = dist.TCPStore(host, port, size, rank == 0, timeout, master_listen_fd=listener)
    dist.init_process_group("nccl" if use_gpu else "gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    try:
        yield ranks
    finally:
        dist.destroy_process_group()
