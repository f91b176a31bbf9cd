"""What TensorBoard is given, and what becomes of a write that fails."""

import io
import resource
import struct

import PIL.Image
import pytest
from tensorboardX.proto.event_pb2 import Event

from ssod_jax import Run, UserError
from ssod_jax.training.callbacks import Callbacks, JsonLines, TensorBoard


def summaries(folder):
    """A record is its length, a checksum, an event and a checksum."""
    (path,) = (folder / "tensorboard").iterdir()
    file = io.BytesIO(path.read_bytes())
    while header := file.read(12):
        yield from Event.FromString(file.read(struct.unpack("<QI", header)[0] + 4)[:-4]).summary.value


def test_tensorboard_gets_settings_curves_class_scores_and_predictions(trained_run):
    latest = {value.tag: value for value in summaries(trained_run.path)}
    assert b"model.backbone = 'resnet10'" in latest["config/text_summary"].tensor.string_val[0]
    assert latest["val/coco_ap"].simple_value == pytest.approx(trained_run.metrics()[-1]["val/coco_ap"])
    by_class = [latest[f"val_by_class/{name}"].simple_value for name in trained_run.classes]
    assert sum(by_class) / len(by_class) == pytest.approx(latest["val/coco_ap"].simple_value)
    picture = latest["predictions/3"].image
    assert PIL.Image.open(io.BytesIO(picture.encoded_image_string)).size == (picture.width, picture.height)


@pytest.mark.parametrize("writer", [JsonLines(), TensorBoard()], ids=["metrics", "tensorboard"])
def test_a_write_that_fails_is_an_error(trained_run, tmp_path, writer):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16384, limits[1]))
    try:
        writer.on_start(Run(tmp_path, trained_run.config, trained_run.classes), 0)
        with pytest.raises(UserError, match=r"Could not write to .* File too large"):
            for step in range(20_000):
                Callbacks([writer]).on_log(step, 0, "train", {"loss": 1.0})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
