"""Reading and writing video one frame at a time."""

import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from ssod_jax.errors import UserError
from ssod_jax.io.images import turned
from ssod_jax.types import Image

USUAL_RATE = Fraction(25)
MOST_PIXELS = 8192 * 8192
BT601 = 6
NETWORK_PROTOCOLS = "rtsp,rtsps,rtp,srtp,rtmp,rtmps,http,https,httpproxy,srt,udp,tcp,tls,crypto"
PATIENCE = 15.0
"""Seconds to wait on a silent stream."""


class Frame(NamedTuple):
    image: Image
    """As a player shows it: upright, and with square pixels."""
    time: Fraction
    """Seconds from the first frame."""


def _turn(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """What the display matrix asks for. It takes (x, y) to (ax + cy, bx + dy), and so may mirror as well as rotate."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, False, False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


class Video:
    """An open video. Iterating it gives its frames, and then a `UserError` if it is damaged or cut short."""

    def __init__(self, name: str | Path, address: str | None = None) -> None:
        """`name` is a file, unless there is a stream's `address`."""
        self.name, self._live = name, bool(address)
        try:  # A playlist under a video's name must not reach the network, nor a stream the disk.
            self._container = av.open(
                address or Path(name).absolute(),
                options={"protocol_whitelist": NETWORK_PROTOCOLS if address else "file"},
                timeout=PATIENCE if address else None,
            )
        except av.FFmpegError as error:  # Its own text would show a password in the address.
            raise UserError(f"{name} cannot be read as a video: {error.strerror}.") from None
        stream = self._container.streams.best("video") if self._container.streams.video else None
        if not isinstance(stream, av.VideoStream) or not stream.codec_context:
            fault = "is in a codec that cannot be decoded" if self._container.streams.video else "has no video track"
            self._container.close()
            raise UserError(f"{name} {fault}.")
        self._stream = stream
        strict = {} if address else {"err_detect": "explode"}  # A network loses packets, and the picture recovers.
        stream.codec_context.options = {"max_pixels": str(MOST_PIXELS), **strict}
        rate = stream.guessed_rate or stream.average_rate or USUAL_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        reformatter, count, turn = VideoReformatter(), 0, None
        pixel_shape = self._stream.sample_aspect_ratio or 1
        try:
            for frame, seconds in self._timed():
                turn, width = turn or _turn(frame), max(round(frame.width * pixel_shape), 1)
                if width * frame.height > MOST_PIXELS:
                    raise UserError(f"{self.name} is too large: the limit for a frame is {MOST_PIXELS:,} pixels.")
                image = reformatter.reformat(frame, width, frame.height, "rgb24", threads=1).to_ndarray()
                yield Frame(turned(image, *turn), seconds)
                count += 1
        except (av.FFmpegError, EOFError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            fault = "broke off" if self._live else "is damaged"
            raise UserError(f"{self.name} {fault} after {count} frames: {cause}.") from None
        if not count:
            raise UserError(f"{self.name} has no frames.")

    def _timed(self) -> Iterator[tuple[av.VideoFrame, Fraction]]:
        """Times always rise: where stamps are missing or start again, a frame follows the last at the usual rate."""
        decoding_order = self._container.format.name == "avi"  # It stores no times of showing.
        seconds, start = -1 / self.rate, None
        for frame in self._decode():
            ticks, expected = frame.dts if decoding_order else frame.pts, seconds + 1 / self.rate
            if ticks is None or not self._stream.time_base:
                seconds = expected
            else:
                stamp = ticks * self._stream.time_base
                start = stamp - expected if start is None or stamp - start <= seconds else start
                seconds = stamp - start
            yield frame, seconds

    def _decode(self) -> Iterator[av.VideoFrame]:
        reached, started = 0.0, False
        for packet in self._container.demux():  # Of every track, since the stated duration is the longest one's.
            if packet.pts is not None and packet.time_base:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not self._stream:
                continue
            if packet.is_corrupt and not self._live:
                yield from self._stream.decode(None)
                raise EOFError("a frame is incomplete")
            # A recording may begin between key frames, which is no damage.
            if started := started or packet.is_keyframe:
                yield from self._stream.decode(packet)
        stated = (self._container.duration or 0) / av.time_base
        if 0 < reached < stated - 0.1 - 3 / self.rate:
            raise EOFError(f"it ends at {reached:.1f} s of {stated:.1f}")


class Camera:
    """One of this computer's cameras, by its number. Its driver drops the frames that are not taken in time."""

    def __init__(self, number: int) -> None:
        self.number, self._capture = number, cv2.VideoCapture(number)
        if not self._capture.isOpened():
            raise UserError(f"There is no file named {number}, and camera {number} cannot be opened.")
        self.rate = Fraction(max(round(self._capture.get(cv2.CAP_PROP_FPS)), 0)) or USUAL_RATE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[Frame]:
        start = None
        while (image := self._capture.read()[1]) is not None:
            now = Fraction(time.monotonic_ns(), 10**9)
            start = start or now
            yield Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), now - start)
        raise UserError(f"Camera {self.number} stopped giving frames.")


class VideoWriter:
    """H.264 in MP4. Frames keep their times, so a varying rate survives too."""

    TICK = Fraction(1, 90_000)

    def __init__(self, path: Path, rate: Fraction) -> None:
        self._container = av.open(path.absolute(), "w", format="mp4")
        self._stream = self._container.add_stream("h264", rate, {"preset": "veryfast", "crf": "21"})
        self._reformatter, self._last_tick = VideoReformatter(), -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._container:
            if self._last_tick >= 0 and not failure:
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
