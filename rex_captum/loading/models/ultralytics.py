"""What Ultralytics' ONNX exports say in their metadata, and what their detectors return."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace

from PIL import Image, ImageOps
from torch import Tensor

from .base import LoadedModel, scaled_to, to_tensor

PADDING = (114, 114, 114)
MOST_BOXES, SAME_OBJECT = 300, 0.7  # the second as an IoU


def described(model: LoadedModel, metadata: Mapping[str, str]) -> LoadedModel:
    if (task := metadata["task"]) not in ("classify", "detect", "segment"):
        raise ValueError(f"{model.name} has the task {task!r}. Export a classifier or a detector.")
    names, (height, width) = (ast.literal_eval(metadata[key]) for key in ("names", "imgsz"))
    return replace(
        model,
        crop=scaled_to(height, width, 1) if task == "classify" else _Letterbox(height, width),
        mean=(0.0,) * (model.channels or 3),
        std=(1.0,),
        class_names=[str(names[at]) for at in range(len(names))],
        origins=dict.fromkeys(["size", "mean", "std", "class_names"], "its metadata"),
    )


def detections_in(output: Tensor, metadata: Mapping[str, str]) -> dict[str, Tensor]:
    """For one image. Unless the export has suppressed them, many anchors see each object."""
    from torchvision.ops import batched_nms, box_convert

    is_suppressed = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
    if is_suppressed or output.shape[1] == 6 < len(output):
        return {"boxes": output[:, :4], "scores": output[:, 4], "labels": output[:, 5]}
    scores, labels = output[4 : 4 + len(ast.literal_eval(metadata["names"]))].float().max(0)
    best = scores.topk(min(MOST_BOXES, len(scores))).indices
    boxes = box_convert(output[:4].T.float(), "cxcywh", "xyxy")
    kept = best[batched_nms(boxes[best], scores[best], labels[best], SAME_OBJECT)]
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


@dataclass(frozen=True)
class _Letterbox:
    height: int
    width: int

    def __call__(self, image: Image.Image) -> Tensor:
        size, colour = (self.width, self.height), PADDING[: len(image.getbands())]
        return to_tensor(ImageOps.pad(image, size, Image.Resampling.BILINEAR, colour))
