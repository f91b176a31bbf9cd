"""From an image to a network's input, and from its maps back to the image."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from ssod_jax.types import Image, Mask

FILL = (124, 116, 104)
"""ImageNet's mean colour, for what lies outside an image."""


def resize(image: UInt8[np.ndarray, "h w *c"], width: int, height: int) -> UInt8[np.ndarray, "height width *c"]:
    """Bilinear, in steps that at most halve a side. Every pixel then counts, at far less cost than area averaging."""
    resized = image
    while resized.shape[:2] != (height, width):
        size = max(width, (resized.shape[1] + 1) // 2), max(height, (resized.shape[0] + 1) // 2)
        resized = cv2.resize(resized, size, interpolation=cv2.INTER_LINEAR)
    return resized.reshape(height, width, *image.shape[2:])


def luminance(image: Image) -> UInt8[np.ndarray, "h w 1"]:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]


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
