"""rex-captum masks"""

import sys
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo
from tqdm import tqdm

from rex_captum.folder import MASK_MARK, RunFolder, claim, write_table
from rex_captum.loading.framing import Framing
from rex_captum.storage import atomic_write


def export_masks(path: Path) -> int:
    """Writes the masks anew from the folder's sets, and returns the exit status."""
    folder, rows, failed = RunFolder(path), [], 0
    if not (keys := folder.set_keys()):
        raise ValueError(f"{path} holds no saved sets. Name the --out of rex-captum explain.")
    claim(folder.mask_table)
    with folder.locked():
        folder.remove_masks()
        for key in tqdm(keys, unit="set", leave=False, disable=None):
            try:
                rows += _export(folder, key)
            except (FileExistsError, ValueError) as error:
                tqdm.write(str(error), sys.stderr)
                failed += 1
        write_table(folder.mask_table, rows)
    print(f"Wrote {len(rows)} masks to {folder.masks}")
    return int(bool(failed))


def _export(folder: RunFolder, key: str) -> list[list[Any]]:
    each, saved, rows = folder.load_set(key), folder.set_file(key), []
    if "framing" not in each.origin:
        raise ValueError(
            f"{saved} does not say how its photo was cropped. "
            "Make it again with rex-captum explain --overwrite."
        )
    framing, text, exif = Framing(**each.origin["framing"]), PngInfo(), Image.Exif()
    text.add_text("Software", MASK_MARK)
    exif[ExifTags.Base.Orientation] = framing.orientation  # so that viewers turn both alike
    for number, (mask, score) in enumerate(zip(each.masks, each.confidences, strict=True), 1):
        claim(path := folder.mask(key, number))
        with atomic_write(path) as file:
            framing.in_photo(mask.numpy()).save(file, "PNG", pnginfo=text, exif=exif)
        rows.append([path.name, each.name, saved.name, each.target_name, round(float(score), 4)])
    return rows
