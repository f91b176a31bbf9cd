"""Reading and writing video one frame at a time."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ssod_jax.errors import UserError
from ssod_jax.types import Image

USUAL_RATE = Fraction(25)
MOST_PIXELS = 8192 * 8192
BT601 = 6


class Frame(NamedTuple):
    image: Image
    """Upright."""
    time: Fraction
    """Seconds from the first frame."""


class Video:
    """An open video file. Iterating it gives its frames, and then a `UserError` if it is damaged or cut short."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:  # A playlist under a video's name must not reach the network.
            self._container = av.open(str(path.absolute()), options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise UserError(f"{path} cannot be read as a video: {error.strerror}.") from error
        if not self._container.streams.video:
            self._container.close()
            raise UserError(f"{path} has no video track.")
        self._stream = self._container.streams.video[0]
        self._stream.codec_context.options = {"err_detect": "explode", "max_pixels": str(MOST_PIXELS)}
        self.rate = self._stream.guessed_rate or self._stream.average_rate or USUAL_RATE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        reformatter, count, start = VideoReformatter(), 0, None
        try:
            for frame in self._decode():
                stamped = frame.pts is not None and frame.time_base is not None
                time = frame.pts * frame.time_base if stamped else count / self.rate  # type: ignore[operator]
                start = time if start is None else start
                image = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
                yield Frame(np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90))), Fraction(time - start))
                count += 1
        except (av.FFmpegError, EOFError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            raise UserError(f"{self.path} is damaged after {count} frames: {cause}.") from error
        if not count:
            raise UserError(f"{self.path} has no frames.")

    def _decode(self) -> Iterator[av.VideoFrame]:
        reached, started = 0.0, False
        for packet in self._container.demux():  # Of every track, since the stated duration is the longest one's.
            if packet.pts is not None and packet.time_base is not None:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not self._stream:
                continue
            if packet.is_corrupt:
                yield from self._stream.decode(None)
                raise EOFError("a frame is incomplete")
            # A recording may begin between key frames, which is no damage.
            if started := started or packet.is_keyframe:
                yield from self._stream.decode(packet)
        stated = (self._container.duration or 0) / av.time_base
        if 0 < reached < stated - 0.1 - 3 / self.rate:
            raise EOFError(f"it ends at {reached:.1f} s of {stated:.1f}")


class VideoWriter:
    """H.264 in MP4. Frames keep their times, so a varying rate survives too."""

    TICK = Fraction(1, 90_000)

    def __init__(self, path: Path, rate: Fraction) -> None:
        self._container = av.open(str(path.absolute()), "w", format="mp4")
        self._stream = self._container.add_stream("h264", rate, {"preset": "veryfast", "crf": "21"})
        self._reformatter, self._last_tick = VideoReformatter(), -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._container:
            if self._last_tick >= 0:
                self._container.mux(self._stream.encode(None))

    def write(self, frame: Frame) -> None:
        stream, codec = self._stream, self._stream.codec_context
        if self._last_tick < 0:
            codec.height, codec.width = frame.image.shape[:2]
            # Halving the colour planes needs even sides.
            codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
            codec.time_base, codec.colorspace = self.TICK, BT601
        picture = av.VideoFrame.from_ndarray(frame.image, format="rgb24")
        picture = self._reformatter.reformat(picture, codec.width, codec.height, codec.pix_fmt)
        self._last_tick = max(round(frame.time / self.TICK), self._last_tick + 1)
        picture.pts, picture.time_base = self._last_tick, self.TICK
        self._container.mux(stream.encode(picture))
