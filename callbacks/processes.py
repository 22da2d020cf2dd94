"""Working across processes, so that a failure on one never leaves the others waiting."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


class Failed(Exception):
    """Some process failed. Every process raises this, with the same cause."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, Failed) else f"{type(error).__name__}: {error}"


def gather(trainer: Any, work: Callable[[], T]) -> list[T]:
    """Do the work on every process, and give all results to each."""
    outcome: tuple[Any, str | None]
    try:
        outcome = work(), None
    except Exception as error:
        outcome = None, describe(error)
    outcomes: list[Any] = [outcome]
    if trainer.world_size > 1:  # torch's own group may be left over from an earlier Trainer
        outcomes *= trainer.world_size
        dist.all_gather_object(outcomes, outcome)
    for _, cause in outcomes:
        if cause is not None:
            raise Failed(cause)
    return [result for result, _ in outcomes]


def kinds_of(thing: object) -> set[str]:
    """Lightning's objects are told by name, since each of its namespaces has its own classes."""
    return {kind.__name__ for kind in type(thing).__mro__}


def refuse_sharding(strategy: Any) -> None:
    sharded = kinds_of(strategy) & {"FSDPStrategy", "XLAFSDPStrategy", "ModelParallelStrategy"}
    if sharded or getattr(strategy, "zero_stage_3", False):
        raise ValueError(
            f"REXCallback cannot run under {type(strategy).__name__}, which shards the weights: "
            "every rank would have to call the model equally often, and searches differ in "
            "length. Use DDP, or explain a checkpoint with trainer.validate on whole weights."
        )
