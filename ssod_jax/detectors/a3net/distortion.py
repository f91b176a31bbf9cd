"""Augmentation of luminance patches. All of the geometry is one affine map, so a patch is resampled once."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

type Grey = UInt8[np.ndarray, "h w"]
type Point = Float[np.ndarray, "2"]
type Linear = Float[np.ndarray, "2 2"]

LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
BLURRED_SHARE = 0.3


def warp(pixels: Grey, linear: Linear, source: Point, target: Point, side: int) -> Grey:
    """A square in which the point `source` lands on `target`. Past the image, its edge repeats, as in prediction."""
    # OpenCV counts from pixel centres, and boxes from pixel corners.
    matrix = np.column_stack([linear, target - 0.5 - linear @ (source - 0.5)])
    return cv2.warpAffine(pixels, matrix, (side, side), flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def on_backdrop(patch: Grey, backdrop: Grey, centre: Point, size: Point, rng: np.random.Generator) -> Grey:
    """Fades all but the object into other surroundings, which would otherwise be learnt by heart."""
    feather, opacity, gain = rng.uniform(2, 12), rng.uniform(0.85, 1), 2 ** rng.uniform(-1, 1.3)
    outside = abs(np.arange(len(patch)) + 0.5 - centre[:, None]) - size[:, None] / 2
    across, down = (1 - outside / feather).clip(0, 1).astype(np.float32)
    mask = np.outer(down * np.float32(opacity), across)
    backdrop = cv2.convertScaleAbs(backdrop, alpha=gain * (cv2.mean(patch)[0] + 1) / (cv2.mean(backdrop)[0] + 1))
    return cv2.blendLinear(patch, backdrop, mask, 1 - mask)


@dataclass(frozen=True)
class Distortion:
    """The most of each change. The defaults change nothing."""

    zoom: float = 1.0
    aspect: float = 1.0
    rotation: float = 0.0
    """In degrees. Half as much again may be added as shear."""
    shift: float = 0.0
    """For recognition, as a share of the image's side."""
    flip: bool = False
    light: float = 0.0
    """At 1, exposure runs from a half to one and a half, with changes of gamma and haze to match."""
    blur: float = 0.0
    """A Gaussian's deviation, in pixels."""
    backdrop: float = 0.0
    """For detection, the share of objects that get other surroundings."""

    def linear(self, scale: float, rng: np.random.Generator) -> Linear:
        stretch, turn, shear, mirror = rng.uniform(-1, 1, 4).tolist()
        wide, tall = scale * self.aspect ** (stretch / 2), scale / self.aspect ** (stretch / 2)
        wide *= -1 if self.flip and mirror < 0 else 1
        across, down = math.radians(self.rotation * turn), math.radians(self.rotation * (turn + shear / 2))
        return np.array(
            [[wide * math.cos(across), -tall * math.sin(down)], [wide * math.sin(across), tall * math.cos(down)]]
        )

    def scale(self, rng: np.random.Generator) -> float:
        return self.zoom ** rng.uniform(-1, 1)

    def expose(self, pixels: Grey, rng: np.random.Generator) -> Grey:
        gain, gamma, haze, blurred, blur = rng.random(5).tolist()
        if self.blur and blurred < BLURRED_SHARE:
            pixels = cv2.GaussianBlur(pixels, (5, 5), self.blur * (1 + blur) / 2)
        if not self.light:
            return pixels
        curve = LEVELS ** math.exp(self.light * (gamma - 0.6) * 0.7) * (255 * math.exp(self.light * (1.1 * gain - 0.7)))
        return cv2.LUT(pixels, cv2.convertScaleAbs(curve, beta=self.light * 50 * haze**3))
