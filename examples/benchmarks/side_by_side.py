"""rex-captum and rex-xai on the same photos, PyTorch model and threads."""

import os
import subprocess
import tempfile
import venv
from pathlib import Path

import bench
import torch
from judging import judge_masks

from rex_captum import REX

options = bench.parser(__doc__)
options.add_argument(
    "--peer-env",
    type=Path,
    default=Path(".venv-rex-xai"),
    help="where rex-xai is, or will be installed: it pins old packages",
)
options.add_argument(
    "--batch-sizes", type=int, nargs="+", default=[1, 4, 8, 16], help="to try on the first photo"
)
args = options.parse_args()
model, _, images = bench.load(args)
python = args.peer_env / "bin" / "python"
if not python.exists():
    venv.create(args.peer_env, with_pip=True)
    torch_pin = f"torch=={torch.__version__.split('+')[0]}"
    subprocess.run(
        [python, "-m", "pip", "install", "rex-xai==0.4.1", "timm", torch_pin], check=True
    )


def run_peer(batch_size, limit):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.pt")
        flags = {"model": args.model, "threads": args.threads, "size": args.size}
        flags |= {"limit": limit, "out": out}
        command = [python, Path(__file__).with_name("peer.py"), args.folder]
        command += [f"--{name}={value}" for name, value in flags.items()]
        quiet = os.environ | {"TQDM_DISABLE": "1"}
        subprocess.run([*command, f"--batch-size={batch_size}"], check=True, env=quiet)
        return torch.load(out)


def rows():
    sets, cost = model.measure(REX(model).explain, images)
    yield "rex-captum", cost | judge_masks(model, images, [each.masks for each in sets])
    fastest = min(args.batch_sizes, key=lambda size: run_peer(size, 1)[1]["seconds"])
    found, cost = run_peer(fastest, len(images))
    yield f"rex-xai, batches of {fastest}", cost | judge_masks(model, images, found)


bench.show(rows())
