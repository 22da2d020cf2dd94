"""How each part of an image looks: by DINOv2 where that serves, or else by colour and texture."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, pad

from ..loading.datasets import fingerprints
from ..normalisation import in_eight_bits
from . import dino

LEAST_PHOTO_SIDE = 64
MOST_REMEMBERED = 512  # images, at 0.2 MB each
AT_ONCE_ON_CPU, AT_ONCE_ON_GPU = 4, 64
PLAIN_CELLS, FREQUENCIES = 48, 48
GROUND = 0.85  # of the image's mean is taken off, so that a sliver of a thing looks like the thing
COLOUR_SCALE, TEXTURE_SCALE = 0.2, 0.1  # the differences at which two places stop being alike


class Looks:
    """Runs DINOv2 once for an image, whoever asks.

    Attributes:
        waits: For a download, if one is needed.
    """

    def __init__(self, uses_dino: bool = True) -> None:
        self.waits, self._uses_dino = True, uses_dino
        self._known: dict[str, tuple[Tensor, Tensor]] = {}
        dino.forget_failed_download()

    def obstacle(self, shape: Sequence[int]) -> str | None:
        """Why DINOv2 cannot serve for images of this shape."""
        if not self._uses_dino:
            return "subjects=False switches DINOv2 off"
        if shape[0] not in (1, 3) or min(shape[1:]) < LEAST_PHOTO_SIDE:
            return f"the images are no photos of {LEAST_PHOTO_SIDE} pixels or more"
        if not (self.waits or dino.download().done()):
            return "DINOv2 is still being fetched"
        if error := dino.download().exception():
            return f"DINOv2 could not be fetched ({_first_line(error)}), so go online once"
        try:
            dino.network()
        except Exception as error:  # each reader of weights has errors of its own
            file = dino.download().result()
            return f"DINOv2's weights are damaged ({_first_line(error)}), so delete {file}"
        return None

    def by_dino(self, pixels: Tensor, remembers: bool = True) -> tuple[Tensor, Tensor]:
        """For pixels from 0 to 1: features (N, patches, D) and attention (N, patches)."""
        ids = fingerprints(in_eight_bits(pixels))
        found = {each: self._known[each] for each in ids if each in self._known}
        new = list({each: row for row, each in enumerate(ids) if each not in found}.values())
        size = AT_ONCE_ON_CPU if pixels.is_cpu else AT_ONCE_ON_GPU
        for rows in (new[start : start + size] for start in range(0, len(new), size)):
            results = zip(rows, *dino.features_and_attention(pixels[rows]), strict=True)
            found |= {ids[row]: (each.clone(), attention) for row, each, attention in results}
        if remembers:
            self._known |= found
            for oldest in list(self._known)[:-MOST_REMEMBERED]:
                del self._known[oldest]
        features, attention = zip(*(found[each] for each in ids), strict=True)
        return torch.stack(features).float(), torch.stack(attention)

    def forget(self) -> None:
        self._known.clear()

    def maps(self, pixels: Tensor, is_plain: bool, remembers: bool = True) -> Tensor:
        """Features on a coarse grid, (N, D, rows, columns), on the CPU."""
        if is_plain:
            return _colour_and_texture(pixels.float().nan_to_num().cpu())
        return self.by_dino(pixels, remembers)[0].mT.unflatten(2, (dino.CELLS, dino.CELLS))


def _colour_and_texture(pixels: Tensor) -> Tensor:
    """Random Fourier features, so that their means over two regions compare as histograms do."""
    grey = pad(pixels.mean(1, keepdim=True), [1] * 4, mode="replicate")
    middle = grey[..., 1:-1, 1:-1]
    neighbours = grey[..., 1:-1, 2:], grey[..., 2:, 1:-1], grey[..., 2:, 2:], grey[..., 2:, :-2]
    steps = torch.cat([(each - middle).abs() for each in neighbours], 1)
    texture = avg_pool2d(steps, 3, 1, 1, count_include_pad=False)
    grid = [min(length, PLAIN_CELLS) for length in pixels.shape[2:]]
    generator = torch.Generator().manual_seed(0)

    def waves(layers: Tensor) -> Tensor:
        frequencies = torch.randn(FREQUENCIES, layers.shape[1], generator=generator).to(layers)
        cells = adaptive_avg_pool2d(layers, (grid[0], grid[1]))
        angles = torch.einsum("fc,nchw->nfhw", frequencies, cells)
        return torch.cat([angles.cos(), angles.sin()], 1)

    features = torch.cat([waves(pixels / COLOUR_SCALE), waves(texture / TEXTURE_SCALE)], 1)
    return features - GROUND * features.mean((2, 3), keepdim=True)


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")
