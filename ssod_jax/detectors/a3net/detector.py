"""From a config to an A3Net."""

import math

from ml_collections import ConfigDict

from ssod_jax.config.limits import check_limits
from ssod_jax.detectors.a3net.distortion import Distortion
from ssod_jax.detectors.a3net.layers import parse_layers, total_stride
from ssod_jax.detectors.a3net.network import KernelPyramid
from ssod_jax.detectors.a3net.patches import Recipe
from ssod_jax.detectors.a3net.tasks import BOX_TERMS, YES, Finder, Recogniser
from ssod_jax.detectors.a3net.windows import Windows
from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import Slide, Stretch
from ssod_jax.inference.merging import TopClass, Vote
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.nn.kernels.compute import Compute
from ssod_jax.registry import DETECTORS

NO = -math.asin(YES)
"""The bias at which a classifier starts: most answers are no."""

LIMITS = {
    "augment.zoom": (1, 4),
    "augment.aspect": (1, 4),
    "augment.rotation": (0, 45),
    "augment.shift": (0, 0.5),
    "augment.light": (0, 2),
    "augment.blur": (0, 3),
    "augment.backdrop": (0, 1),
    "patches.per_sample": (1, 1024),
    "patches.block": (1, 2),
    "patches.background": (0, 1),
    "patches.scene": (1, 256),
    "patches.cache_mb": (0, math.inf),
    "recognition.per_sample": (1, 1024),
    "recognition.zoom": (1, 4),
    "predict.vote_iou": (0, 0.99),
    "predict.votes": (1, 9),
    "predict.min_score": (0, 1),
    "predict.max_detections": (1, math.inf),
    "predict.false_share": (0, 1),
}


@DETECTORS.register("a3net")
def build(config: ConfigDict, classes: tuple[str, ...], compute: Compute) -> Finder | Recogniser:
    check_limits(config, LIMITS)
    return (_recogniser if config.data.task == "recognition" else _finder)(config, classes, compute)


def _recogniser(config: ConfigDict, classes: tuple[str, ...], compute: Compute) -> Recogniser:
    model, size = config.model, config.data.image_size
    layers = parse_layers(config.recognition.layers, size, ("recognition.layers", "data.image_size"))
    return Recogniser(
        ModelSpec(classes=classes, input=Stretch(size, 1), merge=TopClass(), metric="accuracy", threshold=0.0),
        KernelPyramid(layers, (NO,) * len(classes), model.output_gain, model.normalise, compute),
        Distortion(**config.augment.to_dict() | {"zoom": config.recognition.zoom}),
        per_sample=config.recognition.per_sample,
        cache_mb=config.patches.cache_mb,
    )


def _finder(config: ConfigDict, classes: tuple[str, ...], compute: Compute) -> Finder:
    model, predict, sizes = config.model, config.predict, tuple(config.data.object_sizes)
    layers = parse_layers(model.layers, model.patch, ("model.layers", "model.patch"))
    if len(sizes) != 2 or not 0 < sizes[0] < sizes[1] <= model.patch:
        raise UserError(
            f"data.object_sizes takes the least and the most pixels, up to model.patch ({model.patch}), not {sizes}. "
            "Larger objects need model.layers with a larger window."
        )
    recipe = Recipe(**config.patches.to_dict())
    check_limits(config, {"patches.scene": (recipe.block, math.inf)})
    check_limits(config, {"patches.hard_negatives": (0, (recipe.scene - recipe.block + 1) ** 2)})
    if not recipe.hard_negatives and not recipe.background:
        raise UserError(
            "patches.hard_negatives and patches.background are both 0, so training would see no background."
        )
    spec = ModelSpec(
        classes=classes,
        input=Slide(model.patch, total_stride(layers)),
        merge=Vote(predict.vote_iou, predict.votes),
        metric="voc12_map",
        threshold=0.7,
        min_score=predict.min_score,
        max_detections=predict.max_detections,
        object_sizes=sizes,
        false_share=predict.false_share,
    )
    priors = (0.0,) * BOX_TERMS + (NO,) * (1 + len(classes))
    return Finder(
        spec,
        KernelPyramid(layers, priors, model.output_gain, model.normalise, compute),
        Distortion(**config.augment.to_dict()),
        Windows(model.patch, total_stride(layers), sizes),
        recipe,
        **config.loss.to_dict(),
    )
