"""Makes masked images on the inputs' device."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .isolation import seed_all
from .tensors import checked_baselines, take

Removal: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Fill:
    """A removal that does not depend on the mask, so that it is worked out once for an image."""

    def fill(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """What stands in for removed pixels. It must broadcast to `images`."""
        raise NotImplementedError

    def __call__(self, images: Tensor, keep: Tensor) -> Tensor:
        fill = self.fill(images, torch.Generator().manual_seed(0))
        return torch.where(keep, images, fill.to(images))


class Masker:
    """Applies a removal so that one image and mask always give the same picture."""

    def __init__(self, images: Tensor, removal: Removal | Tensor, seed: int) -> None:
        self.images, self.seed = images, seed % 2**64
        self.removal: Any = removal
        self.fill: Tensor | None = None
        if isinstance(removal, Tensor):
            self.fill = removal
        elif isinstance(removal, Fill):
            fill = removal.fill(images, torch.Generator().manual_seed(self.seed))
            self.fill = checked_baselines(fill, images)
        else:
            nothing = torch.zeros_like(images[:1, :1], dtype=torch.bool)
            first, second = (self._remove(images[:1].clone(), nothing) for _ in range(2))
            self._is_random = not torch.equal(first, second)

    def __call__(self, rows: Tensor, keep: Tensor, content: Tensor | None = None) -> Tensor:
        """Images `rows` under `keep`, which is (batch, 1, *spatial) in the images' type.

        Args:
            content: What to show through the masks in place of those images. It is overwritten.
        """
        batch = take(self.images, rows) if content is None else content
        if self.fill is not None:
            fill = self.fill if len(self.fill) == 1 else take(self.fill, rows)
            return torch.lerp(fill, batch, keep, out=batch)  # exact at 0 and 1, and beats where
        if not self._is_random:
            return self._remove(batch, keep.bool())
        pairs = zip(batch.split(1), keep.bool().split(1), strict=True)
        return torch.cat([self._remove_with_same_draw(*pair) for pair in pairs])

    def _remove(self, batch: Tensor, keep: Tensor) -> Tensor:
        removed = self.removal(batch.clone(), keep)
        if not isinstance(removed, Tensor) or removed.shape != batch.shape:
            raise ValueError(
                f"The removal returns {getattr(removed, 'shape', type(removed).__name__)}. It "
                f"must return a tensor shaped like the images it is given, {tuple(batch.shape)}."
            )
        return torch.where(keep, batch, removed.to(batch.dtype))

    def _remove_with_same_draw(self, image: Tensor, keep: Tensor) -> Tensor:
        seed_all(self.seed, image.device)
        return self._remove(image, keep)
