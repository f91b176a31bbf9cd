import base64
import re

import numpy as np

from ssod_jax.reports import charts
from ssod_jax.reports.classes import confusion_blocks


def test_long_names_that_differ_in_the_middle_are_told_apart():
    names = charts.chart_names(["speed limit 30 on motorways", "speed limit 50 on motorways", "a name of many letters"])
    assert "30" in names[0] and "50" in names[1] and names[2] == "a name o…letters"


def test_a_plot_holds_names_as_text_with_an_id_where_the_font_is_missing(monkeypatch):
    monkeypatch.setattr(charts, "has_font", lambda name: name != "安全帽")
    _, chart = confusion_blocks(np.diag([1, 1, 0]), ["κράνος", "安全帽"], ["false", "missed"])
    svg = base64.b64decode(re.search(r"base64,([^\"]+)", chart)[1]).decode()
    assert svg.count(">κράνος<") == svg.count(">1: 安全帽<") == 2


def test_previews_are_told_apart_and_their_count_is_no_score():
    rows = [{"step": 1, "val/coco_ap": 0.6, "val/preview_images": 10}, {"step": 2, "val/coco_ap": 0.5}]
    axes = charts.training_curves.__wrapped__(rows, None).axes[1]
    assert [(line.get_ydata().tolist(), line.get_linestyle()) for line in axes.lines] == [([50], "-"), ([60], ":")]
