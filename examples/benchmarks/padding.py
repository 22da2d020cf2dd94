"""The rows and calls that a compiled model, or any model on a GPU, is given for each pass."""

import bench
import torch

from rex_captum import REX, REXConfig

model, _, images = bench.load(bench.parser(__doc__).parse_args())


def compiled(batch):
    return model(batch)


# REX pads for any callable that looks compiled. A real one would spend minutes on compiling.
compiled._torchdynamo_orig_callable = torch.nn.Identity()


def figures(some):
    sets, cost = model.measure(REX(compiled, REXConfig(batch_size=256)).explain, some)
    rows = cost["passes"] * len(some) / sum(each.passes for each in sets)
    return {"rows a pass": rows, "calls": cost["calls"]}


bench.show((f"{len(some)} photos", figures(some)) for some in (images, images[:1]))
