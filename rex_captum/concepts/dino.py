"""Fetches DINOv2-small, and runs it."""

import logging
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..engine import random_state_kept

NAME = "vit_small_patch14_dinov2.lvd142m"
FILE = f"timm/{NAME}", "model.safetensors"
SIDE, CELLS = 224, 16
_log = logging.getLogger(__name__)


def download() -> "Future[str]":
    """The weights' file."""
    return _fetching()


@cache
def _fetching() -> "Future[str]":
    """The thread is a daemon, so that a slow network never holds up an exit."""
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
        _log.warning("rex-captum is fetching DINOv2-small (88 MB, once), to tell things by look.")
        Thread(target=fetch, daemon=True).start()
    return future


def forget_failed_download() -> None:
    """So that the next call tries again."""
    if _fetching.cache_info().currsize and _fetching().done() and _fetching().exception():
        _fetching.cache_clear()


@cache
def network() -> Any:
    import timm

    with random_state_kept(torch.device("cpu")), torch.inference_mode(False):
        overlay = {"file": download().result()}
        created = timm.create_model(
            NAME, True, pretrained_cfg_overlay=overlay, img_size=SIDE, weight_init="skip"
        )
        return created.float().eval().requires_grad_(False)


@torch.no_grad()
def features_and_attention(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's features, and the attention that the class token pays it in the last block."""
    model, device = network().to(pixels.device), pixels.device
    mean, std = (torch.tensor(model.pretrained_cfg[x], device=device) for x in ("mean", "std"))
    images = interpolate(pixels.float().nan_to_num(), (SIDE, SIDE), mode="bilinear", antialias=True)
    images = ((images - mean[:, None, None]) / std[:, None, None]).float()
    last, projections = model.blocks[-1].attn, []
    is_faster = pixels.is_cpu and torch.cpu._is_avx512_bf16_supported()  # by nearly twice
    for block in model.blocks:  # in bfloat16 on a CPU, the fused kernel is the slower
        block.attn.fused_attn = not is_faster
    with (
        last.qkv.register_forward_hook(lambda *call: projections.append(call[2].float())),
        torch.autocast("cpu", torch.bfloat16, is_faster),
    ):
        features = model.forward_features(images)[:, 1:]
    queries, keys, _ = projections[0].unflatten(2, (3, last.num_heads, -1)).unbind(2)
    logits = last.scale * torch.einsum("nhd,nphd->nhp", queries[:, 0], keys[:, 1:])
    return features.half().cpu(), logits.softmax(2).mean(1).float().cpu()
