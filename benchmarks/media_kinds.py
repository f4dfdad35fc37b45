"""Upscale a folder of awkward pictures, and check each result against the folder's manifest.json.

    python benchmarks/media_kinds.py FOLDER

The manifest maps each file's name to its "kind", its upright "size" and its number of "frames". Results are read
back with Pillow, and with libvips only where Pillow would drop bits.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyvips
from PIL import ExifTags, Image, ImageOps, ImageSequence

from leanpix import Upscaler


def judge(folder: Path, results: Path, scale: int = 2, skip: str | None = None) -> dict[str, list[str]]:
    """The faults of each file that has any. `skip` is a kind to leave out."""
    manifest = json.loads((folder / "manifest.json").read_text())
    upscaler, faults = Upscaler(scale=scale), {}
    for name, entry in manifest.items():
        if entry["kind"] == skip:
            continue
        before = (folder / name).read_bytes()
        (outcome,) = upscaler.files(folder / name, output=f"{(results / name).parent}/")
        if name.endswith(".webp") and max(entry["size"]) * scale > 16383:
            found = [] if "16383" in (outcome.problem or "") and not (results / name).exists() else ["not refused"]
        elif outcome.output != results / name:
            found = [outcome.problem or "renamed"]
        else:
            found = list(_faults(folder / name, results / name, entry, scale))
        if found or (folder / name).read_bytes() != before:
            faults[name] = found or ["input changed"]
    return faults


def _faults(source: Path, result: Path, entry: dict, scale: int) -> Iterator[str]:
    with Image.open(source) as old, Image.open(result) as new:
        checks = {
            "size": new.size == tuple(side * scale for side in entry["size"]),
            "frames": getattr(new, "n_frames", 1) == entry["frames"],
            "orientation": new.getexif().get(ExifTags.Base.Orientation, 1) == 1,
            "profile": new.info.get("icc_profile") == old.info.get("icc_profile"),
            "resolution": old.info.get("dpi") != (300, 300) or np.allclose(new.info.get("dpi", 0), 300, atol=0.1),
            "channels": old.mode not in ("1", "L", "LA") or new.mode == old.mode.replace("1", "L"),
            "loop": new.info.get("loop") == old.info.get("loop"),
        }
        yield from (name for name, passed in checks.items() if not passed)
        if entry["kind"] == "16-bit":
            yield from _deep_faults(source, result, scale)
            return
        for before, after in zip(ImageSequence.Iterator(old), ImageSequence.Iterator(new), strict=False):
            yield from _frame_faults(ImageOps.exif_transpose(before).convert("RGBA"), after.convert("RGBA"), old.mode)
            if entry["frames"] > 1 and before.info.get("duration") != after.info.get("duration"):
                yield "delay"


def _frame_faults(old: Image.Image, new: Image.Image, mode: str) -> Iterator[str]:
    before, after = np.asarray(old), np.asarray(new)
    reduced = np.asarray(new.convert("RGBa").resize(old.size, Image.Resampling.BICUBIC), np.int16)
    if np.abs(reduced - np.asarray(old.convert("RGBa"))).mean() > (12 if mode == "1" else 4):
        yield "picture"
    if before[..., 3].min() == 255:
        if after[..., 3].min() < 255:
            yield "not opaque"
    elif _magenta(after[after[..., 3] > 32]) > _magenta(before[before[..., 3] > 32]) + 30:
        yield "fringe"
    if (before[..., :3] == before[..., :1]).all() and (after[..., :3] != after[..., :1]).any():
        yield "tint"


def _magenta(pixels: np.ndarray) -> int:
    return int((np.minimum(pixels[:, 0], pixels[:, 2]).astype(int) - pixels[:, 1]).max())


def _deep_faults(source: Path, result: Path, scale: int) -> Iterator[str]:
    before, after = (
        np.atleast_3d(pyvips.Image.new_from_buffer(path.read_bytes(), "").numpy()) for path in (source, result)
    )
    if after.dtype != np.uint16 or after.shape[2] != before.shape[2] or not (after % 257).any():
        yield "depth"
        return
    reduced = after.reshape(len(before), scale, -1, scale, before.shape[2]).mean(axis=(1, 3))
    visible = before[..., -1] > 0 if before.shape[2] == 4 else ...
    if np.abs(reduced - before)[visible].mean() > 0.02 * before.max():
        yield "picture"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=int, default=2)
    parser.add_argument("--skip", help="a kind to leave out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        faults = judge(arguments.folder, Path(results), arguments.scale, arguments.skip)
        print(f"{sum(path.is_file() for path in Path(results).rglob('*'))} results, {len(faults)} with faults")
    for name, found in faults.items():
        print(f"{name}: {', '.join(found)}")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
