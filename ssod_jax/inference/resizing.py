"""From an image to a network's input, and from its maps back to the image."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from ssod_jax.inference.spec import Slide, Stretch
from ssod_jax.types import Image, Mask


def stretch(image: UInt8[np.ndarray, "h w *c"], size: int) -> UInt8[np.ndarray, "size size *c"]:
    """Bilinear, in steps that at most halve a side. Every pixel then counts, at far less cost than area averaging."""
    resized = image
    while True:
        height, width = (max(size, (side + 1) // 2) for side in resized.shape[:2])
        resized = cv2.resize(resized, (width, height), interpolation=cv2.INTER_LINEAR)
        if height == width == size:
            return resized.reshape(size, size, *image.shape[2:])


def luminance(image: Image) -> UInt8[np.ndarray, "h w 1"]:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]


def network_input(image: Image, needs: Stretch | Slide) -> UInt8[np.ndarray, "y x c"]:
    pixels = luminance(image) if needs.channels == 1 else image
    return stretch(pixels, needs.size) if isinstance(needs, Stretch) else pixels


def enlarge_heat(heat: Float[np.ndarray, "y x"], width: int, height: int) -> Float[np.ndarray, "h w"]:
    return cv2.resize(np.ascontiguousarray(heat, np.float32), (width, height), interpolation=cv2.INTER_LINEAR)


def enlarge_mask(logits: Float[np.ndarray, "y x classes"], width: int, height: int) -> Mask:
    """Enlarges the logits rather than their winners, for smooth outlines, and one class at a time, to spare memory."""
    mask, best = np.zeros((height, width), np.uint8), np.full((height, width), -np.inf, np.float32)
    for value in np.unique(logits.argmax(axis=-1)):
        logit = enlarge_heat(logits[..., value], width, height)
        mask[logit > best] = value
        np.maximum(best, logit, out=best)
    return mask
