"""Video through av, which only the modules of this package import: `probe` a clip, then `transcode` it."""

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
"""What can be written, by suffix, under FFmpeg's names."""

SUFFIXES = frozenset(CONTAINERS) | {".3gp", ".avi", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".wmv"}
"""What can be read."""

ENCODERS = {
    "h264": "libx264",
    "hevc": "libx265",
    "vp9": "libvpx-vp9",
    "av1": "libsvtav1",
    "prores": "prores_ks",
    "ffv1": "ffv1",
}
"""FFmpeg's encoder for each codec that can be asked for."""
