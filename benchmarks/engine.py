"""The CPU engine beside onnxruntime, OpenVINO and ncnn, in one run. Prints Markdown.

    python benchmarks/engine.py DATA [--parts PART...] [--sizes SIZE...] [--plot FILE.png]

DATA holds photos/, peers/, checkpoints/smsr_x2_authors.pt and benchmarks/Set5/HR. See engine_peers.py for the peers.
"""

import argparse
import platform
from pathlib import Path

import engine_quality
import engine_scaling
import engine_speed
from llvmlite import binding

from leanpix.engine.cpu import host
from leanpix.media.images import find_pictures, read_rgb

PARTS = ("speed", "quality", "density", "command")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", choices=engine_speed.SIZES, default=list(engine_speed.SIZES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--photos", type=Path, help="another folder of photos")
    parser.add_argument("--plot", type=Path, help="where to draw quality against time")
    options = parser.parse_args()
    photos = [read_rgb(path) for path in find_pictures(options.photos or options.data / "photos")]
    crops = [engine_speed.middle(photo, engine_speed.SIZES["crop"]) for photo in photos]
    products = "int16" if host.FAST_INT16 else "float32"
    print(f"{platform.machine()} {binding.get_host_cpu_name()}, {host.LANES} lanes, {products} products by default")
    if "speed" in options.parts:
        engine_speed.report(options.data, photos, options.sizes, options.threads)
    if "quality" in options.parts:
        engine_quality.report(options.data, crops, options.plot)
    if "density" in options.parts:
        engine_scaling.report_density(options.data, crops[0])
    if "command" in options.parts:
        engine_scaling.report_command(photos[0])


if __name__ == "__main__":
    main()
