"""Exported files as predictors, through ONNX Runtime."""

import os
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import numpy as np
from jaxtyping import UInt8

from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import AsIs, Forward
from ssod_jax.inference.merging import Nms
from ssod_jax.inference.predictor import MOST_WORKERS, Lanes, Predictor
from ssod_jax.inference.settings import overridden
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.io.overlap import cpu_has, usable_cores

# ONNX Runtime reads this once, on import, whoever imports it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

INPUT = "images"
OUTPUTS, FINAL_OUTPUTS = ("boxes", "scores"), ("boxes", "scores", "labels")
DESCRIPTION_KEY, FORMAT_KEY, FORMAT = "ssod_jax.description", "ssod_jax.format", "2"
READABLE_FORMATS = ("1", FORMAT)
IMAGES_KEY = "ssod_jax.images"
ONLY_FATAL = 4


def import_onnxruntime() -> ModuleType:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise UserError("Exported files need ONNX Runtime: pip install onnxruntime") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def session_options(threads: int) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ONLY_FATAL  # Errors are raised as well as logged.
    return options


class OnnxNetwork:
    """A file's network as a `Forward`. It loads on first use."""

    def __init__(self, path: Path, threads: int) -> None:
        self.path, self.threads = path, threads
        self._loading, self._session = threading.Lock(), None

    def loaded(self) -> Any:
        with self._loading:
            self._session = self._session or self._load()
        return self._session

    def __call__(self, images: UInt8[np.ndarray, "1 h w c"], maps: bool = False) -> dict[str, np.ndarray]:
        """An exported file has no maps to give."""
        return dict(zip(OUTPUTS, self.loaded().run(OUTPUTS, {INPUT: images}), strict=True))

    def _load(self) -> Any:
        options = session_options(self.threads)
        # Idle threads would otherwise spin on the cores that decode the next frame.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not cpu_has("avx512_vnni"):  # Older x86 processors overflow in their quickest 8-bit products.
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            return import_onnxruntime().InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{self.path} is neither a run folder nor a whole ONNX file. {cause}") from error


def metadata(spec: ModelSpec) -> dict[str, str]:
    return {FORMAT_KEY: FORMAT, DESCRIPTION_KEY: msgspec.json.encode(spec).decode()}


def _description(path: Path, stored: dict[str, str]) -> ModelSpec:
    if FORMAT_KEY not in stored:
        raise UserError(f"{path} was not written by `ssod export`: it names no classes and no input.")
    if (written := stored[FORMAT_KEY]) not in READABLE_FORMATS:
        raise UserError(f"{path} is in format {written}, and this version reads up to {FORMAT}. Export it again.")
    try:
        return msgspec.json.decode(stored.get(DESCRIPTION_KEY, ""), type=ModelSpec)
    except msgspec.MsgspecError as error:
        raise UserError(f"The metadata of {path} is damaged: {error}.") from error


def stored_metadata(path: Path) -> dict[str, str]:
    return OnnxNetwork(path, 1).loaded().get_modelmeta().custom_metadata_map


def _as_candidates(network: OnnxNetwork, classes: int, images: np.ndarray, maps: bool = False) -> dict[str, np.ndarray]:
    """The detections of a file with NMS inside, each scoring for its own class alone."""
    boxes, scores, labels = network.loaded().run(FINAL_OUTPUTS, {INPUT: images})
    return {"boxes": boxes, "scores": np.where(labels[..., None] == np.arange(classes), scores[..., None], -1)}


def open_exported(path: Path, config: Mapping[str, Any] | None = None) -> Predictor:
    cores = usable_cores()
    whole, width = OnnxNetwork(path, cores), min(cores, MOST_WORKERS)
    spec = overridden(_description(path, whole.loaded().get_modelmeta().custom_metadata_map), config or {})
    networks = whole, OnnxNetwork(path, cores // width) if width > 1 else whole
    forwards: list[Forward] = list(networks)
    if isinstance(spec.input, AsIs):
        forwards = [partial(_as_candidates, network, len(spec.classes)) for network in networks]
        spec = msgspec.structs.replace(spec, merge=Nms(iou=1))  # Clipped to the image, its boxes may overlap more.
    return Predictor(forwards[0], spec, lanes=Lanes(forwards[1], width))
