"""Whether masks found in bfloat16 still pass in float32."""

import bench
import torch

from rex_captum import REX

model, _, images = bench.load(bench.parser(__doc__).parse_args())
with torch.autocast("cpu", torch.bfloat16):
    sets = REX(model).explain(images)
passed = torch.cat([each.passed for each in REX(model).verify(images, sets)])
bench.show([("found in bfloat16", {"masks": len(passed), "pass in float32": int(passed.sum())})])
