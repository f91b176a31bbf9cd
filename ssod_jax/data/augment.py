"""Augmentation that moves an image, its boxes and its mask together.

Every geometric change is a window on the original image, which may reach past its edges, drawn onto a canvas. So
each pixel is resampled once, and the mask by nearest neighbour, which invents no values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from ssod_jax.boxes import area, centres, iou, sizes
from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import Input
from ssod_jax.inference.resizing import FILL, resize
from ssod_jax.registry import AUGMENTATIONS
from ssod_jax.types import IGNORE, Boxes, Example, Image, Mask

CROPS = ("ssd", "scale", "none")
FOCUSED = 0.75
"""The share of a large frame's crops that are placed on an object."""
SSD_OVERLAPS = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
SSD_TRIES = 50
RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
YIQ_TO_RGB = np.linalg.inv(RGB_TO_YIQ)

Window = Float[np.ndarray, "4"]


class View(NamedTuple):
    """What the network will see of an image. The boxes and the mask are in its pixels."""

    image: Image
    boxes: Boxes
    labels: Int[np.ndarray, " n"]
    mask: Mask


def holds_centre(window: Float[np.ndarray, "... 4"], boxes: Boxes) -> np.ndarray:
    return ((centres(boxes) >= window[..., :2]) & (centres(boxes) <= window[..., 2:])).all(axis=-1)


def fill_boxes(boxes: Boxes, values: Int[np.ndarray, " n"], width: int, height: int) -> Mask:
    """A mask for an image that has none: its boxes filled in, the smaller on top."""
    mask, corners = np.zeros((height, width), np.uint8), boxes.round().astype(int).clip(0).tolist()
    for index in np.argsort(-area(boxes), kind="stable"):
        x0, y0, x1, y1 = corners[index]
        mask[y0:y1, x0:x1] = min(values[index], IGNORE)
    return mask


def crop(example: Example, window: Window, width: int, height: int, least_visible: float = 0.0) -> View:
    """What `window` shows, at the given size. An object stays if its centre is in the window, or, where
    `least_visible` is set, that share of its box."""
    scale = np.array([width, height]) / sizes(window)
    # Whole pixels of the image, and the whole pixels of the canvas that they land on.
    source = window.round().clip(0, [example.width, example.height] * 2).astype(int)
    source[:2] = source[:2].clip(max=[example.width - 1, example.height - 1])
    source[2:] = np.maximum(source[2:], source[:2] + 1)
    target = ((source.reshape(2, 2) - window[:2]) * scale).round().astype(int).ravel()
    target[:2] = target[:2].clip(0, [width - 1, height - 1])
    target[2:] = target[2:].clip(target[:2] + 1, [width, height])
    taken, placed = (np.s_[y0:y1, x0:x1] for x0, y0, x1, y1 in (source, target))
    scale, size = sizes(target) / sizes(source), tuple(sizes(target).tolist())
    boxes = (example.boxes - np.tile(source[:2], 2)) * np.tile(scale, 2) + np.tile(target[:2], 2)
    whole_areas, boxes = area(boxes), boxes.clip(0, [width, height] * 2).astype(np.float32)
    shown = holds_centre(window, example.boxes) | (area(boxes) >= (least_visible or 1) * whole_areas)

    pixels = resize(example.image.read()[taken], *size)
    top, bottom, left, right = map(int, (target[1], height - target[3], target[0], width - target[2]))
    image = cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=FILL)
    if example.mask is None:
        mask = fill_boxes(boxes, np.where(example.crowd, IGNORE, example.labels + 1), width, height)
    else:
        mask = np.zeros((height, width), np.uint8)
        mask[placed] = cv2.resize(example.mask.read()[taken], size, interpolation=cv2.INTER_NEAREST_EXACT)
    keep = example.trainable & shown & (sizes(boxes) > 0).all(axis=1)
    return View(image, boxes[keep], example.labels[keep], mask)


def whole(example: Example) -> Window:
    return np.array([0.0, 0.0, example.width, example.height])


def ssd_window(example: Example, rng: np.random.Generator) -> Window:
    """SSD's recipe: half the time zoom out by up to 4, then crop so as to overlap an object by a random amount."""
    extent = whole(example)[2:]
    canvas = extent * (rng.uniform(1, 4) if rng.random() < 0.5 else 1)
    corner = (extent - canvas) * rng.random(2)
    least, boxes = SSD_OVERLAPS[rng.integers(len(SSD_OVERLAPS))], example.boxes[example.trainable]
    if least is not None and len(boxes):
        size = canvas * rng.uniform(0.3, 1, (SSD_TRIES, 2))
        low = corner + (canvas - size) * rng.random((SSD_TRIES, 2))
        windows = np.concatenate([low, low + size], axis=1)
        overlapping = (iou(windows[:, None], boxes) >= least) & holds_centre(windows[:, None], boxes)
        fit = overlapping.any(axis=1) & (size.max(axis=1) <= 2 * size.min(axis=1))
        if fit.any():
            return windows[fit.argmax()]
    return np.concatenate([corner, corner + canvas])


def flipped(view: View) -> View:
    signs, shift = np.array([[-1, 1] * 2, [view.image.shape[1], 0] * 2], np.float32)
    boxes = view.boxes[:, [2, 1, 0, 3]] * signs + shift
    return View(cv2.flip(view.image, 1), boxes, view.labels, cv2.flip(view.mask, 1))


def recoloured(image: Image, strength: float, rng: np.random.Generator) -> Image:
    """Brightness, contrast, saturation and hue in one affine pass. At a strength of 1 the ranges are SSD's."""
    brightness, contrast, saturation, hue = strength * rng.uniform(-1, 1, 4) * [32, 0.5, 0.5, np.radians(18)]
    cos, sin = (1 + saturation) * np.cos(hue), (1 + saturation) * np.sin(hue)
    matrix = (1 + contrast) * YIQ_TO_RGB @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ RGB_TO_YIQ
    return cv2.transform(image, np.column_stack([matrix, np.full(3, brightness - 128 * contrast)]))


Operation = Callable[[View, np.random.Generator], View]


@AUGMENTATIONS.register("flip")
def _flip(config: ConfigDict) -> Operation:
    enabled = config.augment.flip
    return lambda view, rng: flipped(view) if enabled and rng.random() < 0.5 else view


@AUGMENTATIONS.register("colour")
def _colour(config: ConfigDict) -> Operation:
    strength = config.augment.colour
    return lambda view, rng: view._replace(image=recoloured(view.image, strength, rng)) if strength else view


@dataclass(frozen=True)
class Augmentation:
    takes: Input
    """Gives the scale that prediction will use, about which training zooms."""
    frame: tuple[int, int]
    """The height and width of a whole input."""
    shape: tuple[int, int]
    """Those of a view. If less than the frame's, training is on crops."""
    crop: str = "none"
    zoom: tuple[float, float] = (1.0, 1.0)
    """For the "scale" crop: the least and the most that objects are enlarged by."""
    aspect: float = 1.0
    """For the "scale" crop: the most that one axis is stretched against the other."""
    mosaic: float = 0.0
    """The share of samples that are tiled from four images."""
    chain: tuple[Operation, ...] = ()
    least_visible: float = 0.0

    def plain(self) -> Self:
        return replace(self, crop="none", mosaic=0.0, chain=())

    def most_scale(self, example: Example) -> float:
        """The most that a view enlarges this image by. SSD's crops have no such limit."""
        scale = float(self.takes.scale(example.width, example.height).max())
        return math.inf if self.crop == "ssd" else scale * max(self.zoom[1], 1)

    def view(self, examples: Sequence[Example], index: int, rarity: np.ndarray, rng: np.random.Generator) -> View:
        """`rarity` weighs each class in the choice of an object to crop around."""
        (height, width), example = self.shape, examples[index]
        if rng.random() < self.mosaic:
            view = self._mosaic([examples[i] for i in (index, *rng.integers(len(examples), size=3))], rarity, rng)
        elif self.crop == "ssd" and self.shape == self.frame:
            view = crop(example, ssd_window(example, rng), width, height, self.least_visible)
        else:
            window = self.window(example, np.array([width, height]), rarity, rng)
            view = crop(example, window, width, height, self.least_visible)
        for operation in self.chain:
            view = operation(view, rng)
        if view.image.shape[:2] != self.shape or view.mask.shape != self.shape or len(view.boxes) != len(view.labels):
            raise UserError("An augmentation must keep a view's size, and give one label for each box.")
        return view

    def window(self, example: Example, size: np.ndarray, rarity: np.ndarray, rng: np.random.Generator) -> Window:
        """A part of the image for so many of the view's pixels, along x and y."""
        extent, size = whole(example)[2:], size / self.takes.scale(example.width, example.height)
        if self.crop != "none" or self.mosaic:
            zoom, aspect = np.exp(rng.uniform(*np.log(self.zoom))), self.aspect ** rng.uniform(-0.5, 0.5)
            size = size / (zoom * np.array([aspect, 1 / aspect]))
        elif self.shape == self.frame:
            return np.concatenate([np.zeros(2), size])
        corner, usable = (extent - size) * rng.random(2), example.trainable
        if self.shape != self.frame and usable.any() and rng.random() < FOCUSED:
            weights = rarity[example.labels[usable]]
            box = example.boxes[usable][rng.choice(len(weights), p=weights / weights.sum())]
            around = box[:2] - (size - sizes(box)) * rng.random(2)
            corner = np.where(size < extent, around.clip(0, np.maximum(extent - size, 0)), corner)
        return np.concatenate([corner, corner + size])

    def _mosaic(self, examples: Sequence[Example], rarity: np.ndarray, rng: np.random.Generator) -> View:
        height, width = self.shape
        x, y = (rng.uniform(0.3, 0.7, 2) * (width, height)).astype(int).tolist()
        cells = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        image, mask, boxes, labels = np.empty((*self.shape, 3), np.uint8), np.empty(self.shape, np.uint8), [], []
        # A whole frame is shrunk by a third, so that a tile shows most of it.
        shrunk = 1.5 if self.shape == self.frame else 1.0
        for example, (x0, y0, x1, y1) in zip(examples, cells, strict=True):
            window = self.window(example, shrunk * np.array([x1 - x0, y1 - y0]), rarity, rng)
            tile = crop(example, window, x1 - x0, y1 - y0, self.least_visible)
            image[y0:y1, x0:x1], mask[y0:y1, x0:x1] = tile.image, tile.mask
            boxes.append(tile.boxes + np.array([x0, y0] * 2, np.float32))
            labels.append(tile.labels)
        return View(image, np.concatenate(boxes), np.concatenate(labels), mask)
