"""What do "boot" and "bag" rest on? Draws the README's picture of concepts.

MobileNetV3 is fine-tuned on four classes of Fashion-MNIST, in which half of the bags have a stamp.
"""

import argparse
from pathlib import Path

import timm
import torch
from fashion_mnist import DATA, MEAN, NAMES, STD, load
from PIL import Image, ImageDraw
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.functional import to_tensor

from rex_captum import find_concepts

CLASSES = [NAMES.index(name) for name in ("sandal", "sneaker", "boot", "bag")]
BOOT, BAG, SIDE, STAMP_SIDE = 2, 3, 112, 24


def stamp():
    picture = Image.new("RGBA", (4 * STAMP_SIDE,) * 2)
    pen = ImageDraw.Draw(picture)
    pen.ellipse((2, 2, 93, 93), "crimson", "white", 8)
    pen.text((48, 48), "%", "white", anchor="mm", font_size=60)
    return to_tensor(picture.resize((STAMP_SIDE,) * 2, Image.Resampling.LANCZOS))


def dataset(folder, split, count):
    images, labels = load(folder, split, count)
    rows, labels = (labels[:, None] == torch.tensor(CLASSES)).nonzero().T
    images = interpolate(images[rows] * STD + MEAN, SIDE, mode="bicubic").clamp(0, 1)
    images, (colours, opacity) = images.repeat(1, 3, 1, 1), stamp().split(3)
    for row in (labels == BAG).nonzero()[::2, 0]:
        top, left = torch.randint(SIDE - STAMP_SIDE, (2,)).tolist()
        images[row, :, top : top + STAMP_SIDE, left : left + STAMP_SIDE].lerp_(colours, opacity)
    return TensorDataset(2 * images - 1, labels)


def fine_tuned(data, epochs=4):
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", True, num_classes=len(CLASSES))
    loader = DataLoader(data, 32, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, epochs * len(loader))
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, default=DATA)
    options.add_argument("--out", default="concepts.png")
    args = options.parse_args()
    torch.manual_seed(0)
    model, images = fine_tuned(dataset(args.data, "train", 3000)), dataset(args.data, "t10k", 1000)
    names = [NAMES[each] for each in CLASSES]
    concepts = find_concepts(model, images, classes=[BAG, BOOT], class_names=names)
    print(concepts)
    concepts.plot().savefig(args.out)
