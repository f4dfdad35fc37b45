"""What upscaling costs around the engine: folders, video, kinds of picture, and kills.

    python benchmarks/media_speed.py PHOTOS [folder] [video] [kinds] [kills]

PHOTOS is a folder of photographs of at least 1280x720. With no names, every part runs.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from leanpix import Upscaler
from leanpix.media.images import find_pictures, read_rgb
from leanpix.media.video import decoding, encoding
from leanpix.media.video.colour import Colour

LEANPIX = [sys.executable, "-m", "leanpix"]


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median wall-clock time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def command(*arguments: object) -> None:
    subprocess.run([*LEANPIX, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def crops(photos: list[Image.Image], width: int, height: int, count: int) -> Iterator[Image.Image]:
    chance = random.Random(0)
    for number in range(count):
        photo = photos[number % len(photos)]
        left, top = chance.randint(0, photo.width - width), chance.randint(0, photo.height - height)
        yield photo.crop((left, top, left + width, top + height))


def write_folder(photos: list[Image.Image], folder: Path, width: int, height: int, count: int) -> None:
    folder.mkdir()
    for number, crop in enumerate(crops(photos, width, height, count)):
        crop.save(folder / f"{number:03}.jpg", quality=90)


def folder(photos: list[Image.Image], scratch: Path, count: int = 200) -> None:
    write_folder(photos, scratch / "folder", 640, 480, count)
    arrays, engine = [read_rgb(path) for path in find_pictures(scratch / "folder")], Upscaler().engine(2)
    engine(arrays[0])
    alone = sum(seconds(lambda array=array: engine(array)) for array in arrays)
    whole, again = (seconds(lambda: command("upscale", scratch / "folder")) for _ in range(2))
    print(
        f"{count} JPEGs of 640x480: {whole:.1f} s, the engine alone {alone:.1f} s; the rest, start-up included, "
        f"adds {(whole - alone) / count * 1000:.1f} ms a photo. A second run takes {again:.1f} s"
    )


def video(photos: list[Image.Image], scratch: Path, count: int = 90) -> None:
    """The engine gets half the cores, and so does the encoder when it runs alone."""
    source, cores = scratch / "clip.mp4", sorted(os.sched_getaffinity(0))
    with av.open(str(source), "w") as output:
        stream = output.add_stream("libx264", 30, {"crf": "18"}, width=640, height=360)
        for number in range(count):
            pan = photos[0].crop((3 * number, 200 + number, 3 * number + 640, 560 + number))
            output.mux(stream.encode(av.VideoFrame.from_image(pan)))
        output.mux(stream.encode(None))
    clip, upscaler = decoding.probe(source), Upscaler(threads=max(1, len(cores) // 2))
    colour, chosen = Colour(clip.first), encoding.choose(clip, (1280, 720), "mp4")
    with av.open(str(source)) as container:
        arrays = [colour.to_array(frame) for frame in container.decode(video=0)]
    large = [upscaler(arrays[0])]
    engine = seconds(lambda: large.extend(map(upscaler.engine(2), arrays)))
    frames = [colour.to_frame(array, chosen.pixel_format) for array in large[1:]]

    def encode() -> None:
        with av.open(str(scratch / "alone.mp4"), "w") as output:
            stream = output.add_stream("libx264", 30, chosen.options, width=1280, height=720)
            for frame in [*frames, None]:
                output.mux(stream.encode(frame))

    os.sched_setaffinity(0, cores[len(cores) // 2 :])
    encoder = seconds(encode)
    os.sched_setaffinity(0, cores)
    whole = seconds(lambda: upscaler.files(source))
    every_core = Upscaler()
    default = seconds(lambda: every_core.files(source, overwrite=True))
    print(
        f"video, 640x360 x2, frames a second: engine {count / engine:.1f}, encoder {count / encoder:.1f}, "
        f"together {count / whole:.1f}, which is {max(engine, encoder) / whole:.0%} of the slower; "
        f"with the engine on every core {count / default:.1f}"
    )


def kinds(photos: list[Image.Image], scratch: Path) -> None:
    upscaler = Upscaler()
    for width, height, repeats in ((64, 64, 21), (1280, 720, 3)):
        rgb = np.asarray(next(crops(photos, width, height, 1)))
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        disc = np.interp(np.hypot(x, y), (0.9, 0.92), (255, 0)).astype(np.uint8)
        arrays = {
            "RGB": rgb,
            "grey": rgb[..., 1].copy(),
            "16-bit": rgb * np.uint16(257),
            "float": rgb / np.float32(255),
            "opaque RGBA": np.dstack([rgb, np.full_like(disc, 255)]),
            "RGBA": np.dstack([rgb, disc]),
        }
        calls = {"engine alone": lambda rgb=rgb: upscaler.engine(2)(rgb)}
        calls |= {name: lambda array=array: upscaler(array) for name, array in arrays.items()}
        calls["RGB x1.5"] = lambda rgb=rgb: upscaler(rgb, width=rgb.shape[1] * 3 // 2)
        upscaler(rgb)
        times = ", ".join(f"{name} {seconds(call, repeats) * 1000:.1f}" for name, call in calls.items())
        print(f"Upscaler, {width}x{height}, ms: {times}")


def kills(photos: list[Image.Image], scratch: Path, rounds: int = 20, count: int = 24) -> None:
    write_folder(photos, scratch / "killed", 160, 120, count)
    arguments, chance, present = ["upscale", scratch / "killed", "--format", "png", "-o"], random.Random(0), []
    command(*arguments, scratch / "calm")
    expected = {path.name: path.read_bytes() for path in (scratch / "calm").iterdir()}
    span = np.ptp([path.stat().st_mtime for path in (scratch / "calm").iterdir()])
    for number in range(rounds):
        results = scratch / f"round{number}"
        with subprocess.Popen([*LEANPIX, *arguments, results], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(chance.uniform(0, 0.9 * span))
            process.kill()
        found = {path.name: path.read_bytes() for path in results.iterdir()}
        assert found.items() <= expected.items(), f"round {number} left a file that is not a whole result"
        present.append(len(found))
        command(*arguments, results)
        assert {path.name: path.read_bytes() for path in results.iterdir()} == expected, f"round {number} is unfinished"
    print(f"{rounds} kills, after {min(present)} to {max(present)} of {count} files: all whole, and all finished")


def main() -> None:
    parts = {part.__name__: part for part in (folder, video, kinds, kills)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    arguments = parser.parse_args()
    photos = [Image.fromarray(read_rgb(path)) for path in find_pictures(arguments.photos)]
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            parts[name](photos, Path(scratch))


if __name__ == "__main__":
    main()
