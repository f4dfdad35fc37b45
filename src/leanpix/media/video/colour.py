"""Video frames to RGB arrays and back, through the same matrix and range, so that no colour shifts.

Transfer curve and primaries are never converted: HDR goes through the network as it is coded, and keeps its tags.
"""

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

_RGB, _BT709, _UNSPECIFIED, _BT601 = 0, 1, 2, 6  # matrix codes of ITU-T H.273
_LARGEST_STANDARD_DEFINITION = (1024, 576)
# By default swscale repeats chroma samples and rounds down, which darkens a picture by a level or two.
_CAREFUL = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_PACKED = {(False, False): "rgb24", (False, True): "rgba", (True, False): "rgb48le", (True, True): "rgba64le"}


class Colour:
    """The colour coding of a clip, taken from one frame."""

    def __init__(self, frame: av.VideoFrame) -> None:
        layout = frame.format
        self.deep = max(component.bits for component in layout.components) > 8
        self.alpha = len(layout.components) in (2, 4)
        self.rgb = layout.is_rgb or layout.has_palette
        self.primaries, self.transfer = frame.color_primaries, frame.color_trc
        full = frame.color_range == ColorRange.JPEG and not self.rgb
        self.range = ColorRange.JPEG if full else ColorRange.MPEG
        self.matrix = frame.colorspace
        if self.matrix in (_RGB, _UNSPECIFIED):
            # Players guess a missing matrix from the size. The size changes, so the guess must be written down.
            small = frame.width <= _LARGEST_STANDARD_DEFINITION[0] and frame.height <= _LARGEST_STANDARD_DEFINITION[1]
            self.matrix = _BT601 if small and not self.rgb else _BT709
        self._packed = _PACKED[self.deep, self.alpha]
        self._reader, self._writer = VideoReformatter(), VideoReformatter()

    def to_array(self, frame: av.VideoFrame) -> np.ndarray:
        """HWC RGB or RGBA: uint8, or uint16 for more than 8 bits."""
        if not self.rgb:
            frame.colorspace = self.matrix
        packed = self._reader.reformat(frame, format=self._packed, interpolation=_CAREFUL, threads=1)
        return np.ascontiguousarray(packed.to_ndarray())

    def to_frame(self, pixels: np.ndarray, pixel_format: str) -> av.VideoFrame:
        """The reverse of `to_array`, into an encoder's pixel format."""
        frame = self._writer.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, self._packed),
            format=pixel_format,
            dst_colorspace=self.matrix,
            src_color_range=ColorRange.JPEG,
            dst_color_range=self.range,
            interpolation=_CAREFUL,
            threads=1,
        )
        self.tag(frame)
        return frame

    def tag(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        """Give a frame or an encoder this coding's tags."""
        target.colorspace, target.color_range = self.matrix, self.range
        target.color_primaries, target.color_trc = self.primaries, self.transfer
