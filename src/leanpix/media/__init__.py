"""Pictures and video to and from arrays, with their metadata. Nothing here knows a model."""

import os

# libvips reads this as it loads. Without it, it prints a warning for every harmless quirk of a file.
os.environ.setdefault("VIPS_WARNING", "0")
