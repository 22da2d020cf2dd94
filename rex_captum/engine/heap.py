"""A nudge for the C library's allocator."""

import torch

# Just under the most that glibc will raise its mmap threshold to.
BLOCK_BYTES = 31 * 2**20


def keep_activations_on_heap() -> None:
    """Once glibc has freed a block this large, it serves smaller ones from its heap.

    Until then it maps a model's activations anew in each call, which can take 40% of the time.
    """
    torch.empty(BLOCK_BYTES, dtype=torch.uint8, device="cpu")
