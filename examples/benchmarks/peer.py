"""Runs rex-xai, in its own environment, for side_by_side.py."""

import bench
import torch
from rex_xai.explanation.multi_explanation import MultiExplanation
from rex_xai.lib import ReX

options = bench.parser(__doc__)
options.add_argument("--batch-size", type=int, default=1)
options.add_argument("--out", required=True)
args = options.parse_args()
model, paths, images = bench.load(args)


def explain(path, image):
    """Its default settings, and its largest set of disjoint explanations."""
    torch.manual_seed(1)
    tool = ReX(model, ["N", *image.shape], "cpu", "RGB")
    tool.args.batch_size, tool.args.seed, tool.args.progress_bar = args.batch_size, 1, False
    tool.set_rgb_image(str(path))
    tool.set_transformed_data(image[None])
    tool.set_target().calculate_responsibility()
    several = MultiExplanation(
        tool.maps, tool.prediction_function, tool.data, tool.args, tool.stats
    )
    several.extract()
    chosen = max(several.separate_by(0.0), key=len, default=[])
    masks = [torch.as_tensor(several.explanations[i]).reshape(image.shape)[0] for i in chosen]
    return torch.stack(masks).bool() if masks else image[:0].bool()


torch.save(model.measure(lambda batch: list(map(explain, paths, batch)), images), args.out)
