"""What a run over files can be told, besides the model and the scale."""

from dataclasses import dataclass

from leanpix import sizing
from leanpix.errors import UsageError, unknown_name
from leanpix.media import formats, video

WRITABLE_SUFFIXES = frozenset(formats.BY_SUFFIX) | frozenset(video.CONTAINERS)


@dataclass(frozen=True)
class Settings:
    """The options of `leanpix upscale`, under the same names."""

    width: int | None = None
    height: int | None = None
    format: str | None = None
    quality: int | None = None
    codec: str | None = None
    compare: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        sizing.check_sides(self.width, self.height)
        if self.suffix is not None and self.suffix not in WRITABLE_SUFFIXES:
            raise unknown_name("format", self.suffix[1:], (suffix[1:] for suffix in WRITABLE_SUFFIXES))
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise UsageError(f"the quality must be from 1 to 100, not {self.quality}")
        if self.codec is not None and self.codec not in video.ENCODERS:
            raise unknown_name("codec", self.codec, video.ENCODERS)

    @property
    def suffix(self) -> str | None:
        """`format` as the ending of a file name."""
        return None if self.format is None else "." + self.format.lower().lstrip(".")

    def label(self, scale: float) -> str:
        """What the names of results end in by default: x2, w1920, h1080 or w1920h1080."""
        wanted = "".join(f"{letter}{side}" for letter, side in (("w", self.width), ("h", self.height)) if side)
        return wanted or f"x{scale:g}"
