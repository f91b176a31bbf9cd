"""Generated scenes with exact masks, for trying things out with no dataset. Each is drawn on demand from its seed.

`python -m ssod_jax.data.scenes FOLDER` saves a few test scenes as files.
"""

import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Float, Int

from ssod_jax.data.assembly import assemble
from ssod_jax.data.classes import select_classes
from ssod_jax.data.dataset import Dataset
from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry, LabelMap, Listing
from ssod_jax.types import Image, Mask

DEFAULT_IMAGES = 1000
FRAME_SIZES = ((256, 256), (320, 240), (240, 320))
MAX_SHAPES = 5
MAX_COVERED = 0.25
"""The most that two shapes' boxes overlap, as a share of the smaller."""


def _ring(radii: list[float]) -> Float[np.ndarray, "n 2"]:
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return np.column_stack([np.sin(angles), -np.cos(angles)]) * np.array(radii)[:, None]


OUTLINES = {
    "ellipse": _ring([1.0] * 48),
    "rectangle": np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]]),
    "triangle": _ring([1.0] * 3),
    "star": _ring([1.0, 0.45] * 5),
}
CLASSES = tuple(OUTLINES)


class Figure(NamedTuple):
    label: int
    box: tuple[int, int, int, int]
    angle: float

    def polygon(self) -> Int[np.ndarray, "n 2"]:
        """The turned outline, stretched to touch all four sides of the box."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        points = OUTLINES[CLASSES[self.label]] @ np.array([[cos, sin], [-sin, cos]])
        unit = (points - points.min(axis=0)) / np.ptp(points, axis=0)
        x0, y0, x1, y1 = self.box
        return (unit * [x1 - x0 - 1, y1 - y0 - 1] + [x0, y0]).round().astype(np.int32)


@dataclass(frozen=True, slots=True)
class SceneImage:
    name: str
    seed: int
    size: tuple[int, int]
    shapes: tuple[Figure, ...]

    def read(self) -> Image:
        rng = np.random.default_rng(self.seed)
        # The background keeps to middle tones and each shape has one extreme channel, so that no shape is invisible.
        image = cv2.resize(rng.integers(70, 186, (5, 5, 3), np.uint8), self.size, interpolation=cv2.INTER_LINEAR)
        for stroke in rng.integers(0, self.size, (14, 3, 2), np.int32):
            cv2.polylines(image, [stroke], False, rng.integers(40, 216, 3).tolist(), int(rng.integers(1, 3)))
        for shape in self.shapes:
            colour = rng.integers(0, 256, 3)
            colour[rng.integers(3)] = rng.integers(-20, 20) % 256
            cv2.fillPoly(image, [shape.polygon()], colour.tolist())
        grain = rng.integers(0, 20, (self.size[1] // 4, self.size[0] // 4, 3), np.uint8)
        return cv2.add(image, cv2.repeat(grain, 4, 4))


@dataclass(frozen=True, slots=True)
class SceneMask:
    scene: SceneImage

    def read(self) -> Mask:
        mask = np.zeros(self.scene.size[::-1], np.uint8)
        for shape in self.scene.shapes:
            cv2.fillPoly(mask, [shape.polygon()], [shape.label + 1])
        return mask


def _covers(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared > MAX_COVERED * min((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))


def scene(name: str, first_label: int) -> Entry:
    rng = random.Random(name)
    width, height = rng.choice(FRAME_SIZES)
    shapes: list[Figure] = []
    for _ in range(rng.randint(1, MAX_SHAPES)):
        side, aspect = 32 * 4 ** rng.random(), 1.25 ** rng.uniform(-1, 1)
        across, down = round(side * aspect), round(side / aspect)
        x, y = rng.randint(0, width - across), rng.randint(0, height - down)
        box = x, y, x + across, y + down
        if not any(_covers(box, shape.box) for shape in shapes):
            label = rng.randrange(len(CLASSES)) if shapes else first_label
            shapes.append(Figure(label, box, rng.uniform(-0.4, 0.4)))
    image = SceneImage(name, rng.getrandbits(63), (width, height), tuple(shapes))
    names, boxes = [CLASSES[shape.label] for shape in shapes], [shape.box for shape in shapes]
    return Entry(name, image, "scenes", names, boxes, image.size, mask=LabelMap(SceneMask(image), CLASSES))


def scenes_listing(images: int) -> Listing:
    """`images` scenes to train on, and a fifth as many (from 4 to 200) in each of val and test."""
    others = min(max(images // 5, len(CLASSES)), 200)
    counts = {"train": images, "val": others, "test": others}
    splits = {
        split: [scene(f"{split}_{index:05}", index % len(CLASSES)) for index in range(count)]
        for split, count in counts.items()
    }
    return Listing(splits, CLASSES)


def scenes_dataset(images: int = DEFAULT_IMAGES) -> Dataset:
    listing = scenes_listing(images)
    return assemble(listing, select_classes(listing), Findings())


def save_test_scenes(folder: Path, count: int = 8) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for example in scenes_dataset().split("test")[:count]:
        PIL.Image.fromarray(example.image.read()).save(folder / f"{example.id}.png")


if __name__ == "__main__":
    save_test_scenes(Path(sys.argv[1]))
