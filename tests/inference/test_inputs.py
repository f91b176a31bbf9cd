"""Fitting and tiling, around a stand-in network that finds each white patch exactly."""

import cv2
import numpy as np
import pytest

from ssod_jax.inference.inputs import Fit
from ssod_jax.inference.merging import Nms
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.spec import ModelSpec


def white_patches(images, maps=False):
    boxes, scores = np.zeros((len(images), 4, 4), np.float32), np.zeros((len(images), 4, 1), np.float32)
    white = images[..., 2] > 127
    for row, pixels in enumerate(white):
        for number, (x, y, width, height, _) in enumerate(cv2.connectedComponentsWithStats(np.uint8(pixels))[2][1:]):
            boxes[row, number], scores[row, number] = (x, y, x + width, y + height), 0.9
    return {"boxes": boxes, "scores": scores} | ({"white": np.float32(white[:, ::2, ::2])} if maps else {})


def found_in(takes, width, height, box, maps=False):
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    spec = ModelSpec(classes=("patch",), input=takes, merge=Nms(0.5), metric="coco_ap")
    return Predictor(white_patches, spec)(image, maps=maps), image[..., 0] > 0


@pytest.mark.parametrize("takes", [Fit(64, 160), Fit(64, 160, tile=48, overlap=16)], ids=["whole", "tiled"])
@pytest.mark.parametrize(("width", "height"), [(320, 128), (96, 128), (320, 80), (40, 32)])
def test_boxes_and_maps_land_in_the_images_own_pixels(takes, width, height):
    box = [width - 12, height - 16, width - 4, height - 8]
    found, white = found_in(takes, width, height, box, maps=True)
    np.testing.assert_allclose(found.boxes, [box], atol=0.01)
    assert ((found.maps["white"] > 0.5) != white).sum() <= white.sum() / 4


def test_an_object_is_found_once_and_whole_wherever_the_seams_cut_it():
    takes = Fit(100, 150, tile=64, overlap=24)
    assert len(list(takes.tiles())) == 8
    for left in range(139):
        box = [left, left * 88 // 138, left + 12, left * 88 // 138 + 12]
        assert found_in(takes, 150, 100, box)[0].boxes.tolist() == [box]
