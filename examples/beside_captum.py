"""REX beside two other Captum methods, on a model trained here in seconds. Writes two pictures."""

import torch
from captum.attr import IntegratedGradients, Occlusion
from glyphs import make_images, tiny_cnn
from matplotlib.figure import Figure

from rex_captum import REX

torch.manual_seed(0)
model = tiny_cnn()
images, labels = make_images(2000, shortcut=False, seed=0)
optimizer = torch.optim.Adam(model.parameters(), 5e-3)
for _ in range(4):
    for batch in torch.randperm(len(images)).split(32):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()

image, label = make_images(1, shortcut=False, seed=1)
figure = Figure((10, 2.8), layout="constrained")
first, *panels = figure.subplots(1, 4, subplot_kw={"xticks": [], "yticks": []})
first.imshow(image[0].mean(0).numpy(), "gray")
methods = [
    (IntegratedGradients(model), {}),
    (Occlusion(model), {"sliding_window_shapes": (3, 8, 8), "strides": (3, 4, 4)}),
    (REX(model), {}),
]
for axes, (method, options) in zip(panels, methods, strict=True):
    heat = method.attribute(image, target=label, **options)
    axes.imshow(heat[0].mean(0).clamp(min=0).detach().numpy())
    axes.set_title(method.get_name())
figure.savefig("maps.png")

(found,) = REX(model).explain(image)
found.plot().savefig("explanations.png")
print(f"{found}: see maps.png and explanations.png")
