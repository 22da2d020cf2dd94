"""Finds a photo's subject with DINOv2, in two ways. Only where they agree is there one."""

import logging
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, pad

from ..engine import random_state_kept

NAME = "vit_small_patch14_dinov2.lvd142m"
FILE = f"timm/{NAME}", "model.safetensors"
SIDE, CELLS = 224, 16
# The probe learns from the patches with the most attention, against edge patches with little.
MOST_ATTENDED, LEAST_ATTENDED = 0.88, 0.5
RIDGE = 0.3
ALIKE = 0.25  # the cosine above which the cut joins two patches
LEAST_AGREEMENT = 0.6  # as an IoU
MOST_EDGE = 0.2  # what covers more of the edge is one of many, as in a bed of flowers
_log = logging.getLogger(__name__)


@cache
def download() -> "Future[str]":
    """The weights' file. The thread is a daemon, so that a slow network never holds up an exit."""
    import huggingface_hub as hub

    def fetch() -> None:
        try:
            future.set_result(hub.hf_hub_download(*FILE))
        except Exception as error:
            future.set_exception(error)

    future: Future[str] = Future()
    if isinstance(path := hub.try_to_load_from_cache(*FILE), str):
        future.set_result(path)
    elif hub.constants.HF_HUB_OFFLINE:
        future.set_exception(OSError("HF_HUB_OFFLINE is set"))
    else:
        _log.warning("rex-captum is fetching DINOv2-small (88 MB, once), to test backgrounds.")
        Thread(target=fetch, daemon=True).start()
    return future


@cache
def _network() -> Any:
    import timm

    with random_state_kept(torch.device("cpu")), torch.inference_mode(False):
        overlay = {"file": download().result()}
        network = timm.create_model(
            NAME, True, pretrained_cfg_overlay=overlay, img_size=SIDE, weight_init="skip"
        )
        return network.float().eval().requires_grad_(False)


def subject_masks(pixels: Tensor, is_strict: bool = True) -> list[Tensor | None]:
    """For pixels from 0 to 1, a bool mask. If `is_strict`, one that is in doubt is None."""
    features, attention = _seen_by_dino(pixels)
    probed, cut = _probed(features, attention), _cut(features, attention)
    agreement = ((probed > 0) & cut).sum(1) / ((probed > 0) | cut).sum(1)
    coarse = probed.view(-1, 1, CELLS, CELLS)
    coarse = coarse.lerp(avg_pool2d(coarse, 3, 1, 1, count_include_pad=False), 0.6)  # drops specks
    masks = interpolate(coarse, pixels.shape[2:], mode="bilinear")[:, 0] > 0
    on_edge = (probed[:, _edge()] > 0).float().mean(1)
    is_clear = (agreement > LEAST_AGREEMENT) & (on_edge < MOST_EDGE)
    return [x if clear or not is_strict else None for x, clear in zip(masks, is_clear, strict=True)]


def _edge() -> Tensor:
    return pad(torch.zeros(CELLS - 2, CELLS - 2), [1] * 4, value=1).flatten().bool()


@torch.no_grad()
def _seen_by_dino(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's features, and the attention that the class token pays it in the last block."""
    network, device = _network().to(pixels.device), pixels.device
    mean, std = (torch.tensor(network.pretrained_cfg[x], device=device) for x in ("mean", "std"))
    images = interpolate(pixels.float().nan_to_num(), (SIDE, SIDE), mode="bilinear", antialias=True)
    images = ((images - mean[:, None, None]) / std[:, None, None]).float()
    last, projections = network.blocks[-1].attn, []
    is_faster = pixels.is_cpu and torch.cpu._is_avx512_bf16_supported()  # by nearly twice
    for block in network.blocks:  # in bfloat16 on a CPU, the fused kernel is the slower
        block.attn.fused_attn = not is_faster
    with (
        last.qkv.register_forward_hook(lambda *call: projections.append(call[2].float())),
        torch.autocast("cpu", torch.bfloat16, is_faster),
    ):
        features = network.forward_features(images)[:, 1:]
    queries, keys, _ = projections[0].unflatten(2, (3, last.num_heads, -1)).unbind(2)
    logits = last.scale * torch.einsum("nhd,nphd->nhp", queries[:, 0], keys[:, 1:])
    return features.float().cpu(), logits.softmax(2).mean(1).float().cpu()


def _probed(features: Tensor, attention: Tensor) -> Tensor:
    rank = attention.argsort(1).argsort(1) / (attention.shape[1] - 1)
    labels = (rank > MOST_ATTENDED).float() - ((rank < LEAST_ATTENDED) & _edge()).float()
    known, likeness = labels.abs(), features @ features.mT + 1
    ridge = torch.diag_embed(RIDGE * known.sum(1, keepdim=True).expand_as(known))
    weights = torch.linalg.solve(likeness * known[:, None] * known[..., None] + ridge, labels)
    return (likeness @ weights[..., None])[..., 0]


def _cut(features: Tensor, attention: Tensor) -> Tensor:
    """The side of the normalised cut that gets more attention."""
    units = normalize(features, dim=2)
    joined = (units @ units.mT > ALIKE).float() + 1e-5
    scale = joined.sum(2).rsqrt()
    vector = torch.linalg.eigh(joined * scale[:, None] * scale[..., None])[1][..., -2] * scale
    side = vector > vector.mean(1, keepdim=True)
    on_side, on_rest = ((attention * x).sum(1) / x.sum(1) for x in (side, ~side))
    return side ^ (on_side < on_rest)[:, None]
