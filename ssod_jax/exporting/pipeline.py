"""A network's graph with the rest of prediction around it: resizing, tiling and NMS."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from ssod_jax.boxes import iou
from ssod_jax.errors import UserError
from ssod_jax.inference.inputs import Fit, Stretch
from ssod_jax.inference.merging import Nms
from ssod_jax.inference.predictor import Predictor
from ssod_jax.inference.resizing import FILL
from ssod_jax.inference.spec import ModelSpec
from ssod_jax.types import Image

NETWORK = "network_"
"""Begins every name in the network's own graph."""
LEAST_SHARED = 0.9

# In ONNX's text form. `to` is 1 for float, 2 for uint8, 6 for int32, 7 for int64 and 11 for double. Sizes are
# (height, width). Each `Scan` takes one image or one tile at a time, which bounds memory.
PIPELINE = """
ssod_jax (uint8[batch, height, width, 3] images)
    => (float[batch, {limit}, 4] boxes, float[batch, {limit}] scores, int64[batch, {limit}] labels, int64[batch] counts)
<int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] last = {{-1}}, int64 zero = {{0}},
 int64 one = {{1}}, int64 two = {{2}}, int64 no_label = {{-1}}, int64[1] limit = {{{limit}}}, float nothing = {{0}},
 float whole = {{1}}, float never = {{-1}}, float half = {{0.5}}, double half64 = {{0.5}}, double whole64 = {{1}},
 float steps = {{2048}}, int32 sixteen = {{16}}, int32 two_bytes = {{65536}}, int32 two32 = {{2}}, int32 four = {{4}},
 int64[4] xyxy = {{1, 0, 1, 0}}, int64[2] as_column = {{-1, 1}}, int64[2] as_rows = {{0, -1}}, int64[2] rgb = {{1, 3}},
 int64[3] as_image = {{0, -1, 3}}, int64[1] channels = {{3}}, int64[3] as_boxes = {{1, -1, 4}},
 int64[2] halves = {{2, 2}}, int64[2] plane = {{0, 1}}>
{{
    size = Shape<start = 1, end = 3>(images)
    size64 = Cast<to = 11>(size)
    canvas64 = Cast<to = 11>(canvas)
    ratios = Div(canvas64, size64)
    ratio = {ratio}(ratios)
    exact = Mul(size64, ratio)
    rounded = Round(exact)
    target64 = Max(rounded, whole64)
    target = Cast<to = 7>(target64)
    scale_yx = Div(target64, size64)
    scale = Gather(scale_yx, xyxy)
    size32 = Cast<to = 1>(size)
    extent = Gather(size32, xyxy)
    spare = Sub(canvas, target)
    right_size = Where(is_height, target, spare)
    right_shape = Concat<axis = 0>(right_size, channels)
    right = Expand(fill, right_shape)
    below_size = Where(is_height, spare, canvas)
    below_shape = Concat<axis = 0>(below_size, channels)
    below = Expand(fill, below_shape)
    {needs_resizing}
    boxes, scores, labels, counts = Scan<num_scan_inputs = 1, body = each_image (uint8[height, width, 3] image) => (
        float[{limit}, 4] its_boxes, float[{limit}] its_scores, int64[{limit}] its_labels, int64 its_count
    ) {{
        resized = Loop<body = halving (int64 turn, bool going, uint8[?, ?, 3] large) => (
            bool again, uint8[?, ?, 3] small
        ) {{ {resize} }}>("", resizing, image)
        widened = Concat<axis = 1>(resized, right)
        padded = Concat<axis = 0>(widened, below)
        tile_boxes, tile_scores = Scan<num_scan_inputs = 3, body = each_tile (
            int64[2] corner, float[2] low, float[2] high
        ) => (float[1, ?, 4] moved, float[1, ?, ?] owned) {{ {tile} }}>(corners, lows, highs)
        {merge}
    }}>(images)
}}
"""
DIFFERS = """
    {name}_gaps = Sub({size}, target)
    {name}_distances = Abs({name}_gaps)
    {name}_distance = ReduceMax<keepdims = 0>({name}_distances)
    {name} = Greater({name}_distance, zero)
"""
# `inference.resizing.resize`, in OpenCV's fixed-point arithmetic. ONNX's Resize rounds otherwise, and a grey level
# here and there is enough to carry a score across the threshold.
RESIZE = """
    before = Shape<end = 2>(large)
    odd = Add(before, one)
    halved = Div(odd, two)
    after = Max(halved, target)
    {taps}
    {rows}
    summed = Add(row0, row1)
    nudged = Add(summed, two32)
    levels = Div(nudged, four)
    bytes = Cast<to = 2>(levels)
    small = Reshape(bytes, as_image)
    {again}
"""
TAPS = """
    {a}_before = Gather(before, {axis})
    {a}_after = Gather(after, {axis})
    {a}_range = Range(zero, {a}_after, one)
    {a}_before64 = Cast<to = 11>({a}_before)
    {a}_after64 = Cast<to = 11>({a}_after)
    {a}_range64 = Cast<to = 11>({a}_range)
    {a}_step = Div({a}_before64, {a}_after64)
    {a}_centres = Add({a}_range64, half64)
    {a}_scaled = Mul({a}_centres, {a}_step)
    {a}_places64 = Sub({a}_scaled, half64)
    {a}_places = Cast<to = 1>({a}_places64)
    {a}_floor = Floor({a}_places)
    {a}_share1 = Sub({a}_places, {a}_floor)
    {a}_share0 = Sub(whole, {a}_share1)
    {a}_near0 = Cast<to = 7>({a}_floor)
    {a}_near1 = Add({a}_near0, one)
    {a}_last = Sub({a}_before, one)
"""
TAP = """
    {a}{i} = Clip({a}_near{i}, zero, {a}_last)
    {a}{i}_steps = Mul({a}_share{i}, steps)
    {a}{i}_rounded = Round({a}{i}_steps)
    {a}{i}_whole = Cast<to = 6>({a}{i}_rounded)
    {a}{i}_weight = Reshape({a}{i}_whole, as_column)
"""
NEIGHBOUR = """
    pixels{i}{j} = Gather<axis = 1>(lines{i}, x{j})
    flat{i}{j} = Reshape(pixels{i}{j}, as_rows)
    wide{i}{j} = Cast<to = 6>(flat{i}{j})
    spread{i}{j} = Expand(x{j}_weight, rgb)
    weights{i}{j} = Reshape(spread{i}{j}, last)
    part{i}{j} = Mul(wide{i}{j}, weights{i}{j})
"""
ROW = """
    lines{i} = Gather(large, y{i})
    {neighbours}
    blend{i} = Add(part{i}0, part{i}1)
    coarse{i} = Div(blend{i}, sixteen)
    weighted{i} = Mul(coarse{i}, y{i}_weight)
    row{i} = Div(weighted{i}, two_bytes)
"""
# The network's nodes take the place of `Network`. A tile answers for the boxes whose centres lie in its range.
TILE = """
    far_corner = Add(corner, tile)
    cut = Slice(padded, corner, far_corner, plane)
    network_images = Unsqueeze(cut, first)
    network_boxes, network_scores = Network(network_images)
    corner32 = Cast<to = 1>(corner)
    shift = Gather(corner32, xyxy)
    moved = Add(network_boxes, shift)
    starts, ends = Split<axis = -1>(moved, halves)
    doubled = Add(starts, ends)
    centres = Mul(doubled, half)
    inward = Sub(centres, low)
    short = Sub(high, centres)
    margins = Min(inward, short)
    margin = ReduceMin(margins, last)
    own = GreaterOrEqual(margin, nothing)
    wanted_here = And(own, wanted)
    owned = Where(wanted_here, network_scores, never)
"""
MERGE = """
    all_boxes = Reshape(tile_boxes, as_boxes)
    all_scores = Reshape(tile_scores, as_scores)
    by_class = Transpose<perm = [0, 2, 1]>(all_scores)
    kept = NonMaxSuppression(all_boxes, by_class, limit, overlap, under_min_score)
    kept_scores = GatherND(by_class, kept)
    kept_count = Shape(kept_scores)
    best_count = Min(kept_count, limit)
    best_scores, order = TopK(kept_scores, best_count)
    best = Gather(kept, order)
    best_labels = Gather<axis = 1>(best, one)
    best_rows = Gather<axis = 1>(best, two)
    box_list = Squeeze(all_boxes, first)
    best_boxes = Gather(box_list, best_rows)
    best64 = Cast<to = 11>(best_boxes)
    unscaled64 = Div(best64, scale)
    unscaled = Cast<to = 1>(unscaled64)
    positive = Relu(unscaled)
    clipped = Min(positive, extent)
    near, far = Split<axis = 1>(clipped, halves)
    sides = Sub(far, near)
    shorter = ReduceMin<keepdims = 0>(sides, second)
    inside = Greater(shorter, nothing)
    final_boxes = Compress<axis = 0>(clipped, inside)
    final_scores = Compress<axis = 0>(best_scores, inside)
    final_labels = Compress<axis = 0>(best_labels, inside)
    final_count = Shape(final_scores)
    missing = Sub(limit, final_count)
    padding = Concat<axis = 0>(first, missing)
    its_boxes = Pad(final_boxes, padding, nothing, first)
    its_scores = Pad(final_scores, padding)
    its_labels = Pad(final_labels, padding, no_label)
    shown = GreaterOrEqual(final_scores, threshold)
    shown_ones = Cast<to = 7>(shown)
    its_count = ReduceSum<keepdims = 0>(shown_ones)
"""


def check_supported(spec: ModelSpec) -> None:
    if not (isinstance(spec.merge, Nms) and isinstance(spec.input, Fit | Stretch) and spec.input.shape[2] == 3):
        raise UserError(
            "--nms is for detectors that take RGB images and end in NMS, which A3Net and recognisers do not. "
            "Export without it, and run the file with `ssod predict` or `ssod_jax.load`, which need no JAX."
        )


def _text(spec: ModelSpec) -> str:
    taps = "".join(
        TAPS.format(a=a, axis=axis) + TAP.format(a=a, i=0) + TAP.format(a=a, i=1)
        for a, axis in (("y", "zero"), ("x", "one"))
    )
    rows = "".join(ROW.format(i=i, neighbours="".join(NEIGHBOUR.format(i=i, j=j) for j in (0, 1))) for i in (0, 1))
    return PIPELINE.format(
        limit=spec.max_detections,
        ratio="ReduceMin" if isinstance(spec.input, Fit) else "Identity",
        needs_resizing=DIFFERS.format(name="resizing", size="size"),
        resize=RESIZE.format(taps=taps, rows=rows, again=DIFFERS.format(name="again", size="after")),
        tile=TILE,
        merge=MERGE,
    )


def _settings(spec: Any) -> dict[str, Any]:
    takes = spec.input if isinstance(spec.input, Fit) else Fit(*spec.input.shape[:2])
    corners, lows, highs = zip(*takes.tiles(), strict=True)
    return {
        "canvas": np.array([takes.height, takes.width], np.int64),
        "is_height": [True, False],
        "fill": np.array(FILL, np.uint8),
        "tile": np.array(takes.shape[:2], np.int64),
        "corners": np.array(corners, np.int64),
        "lows": np.array(lows, np.float32),
        "highs": np.array(highs, np.float32),
        "wanted": np.isin(spec.classes, spec.only or spec.classes),
        "as_scores": np.array([1, -1, len(spec.classes)], np.int64),
        "overlap": np.float32(spec.merge.iou),
        "under_min_score": np.nextafter(np.float32(spec.min_score), np.float32(-1)),
        "threshold": np.float32(spec.threshold),
    }


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def with_pipeline(network: onnx.ModelProto, spec: ModelSpec) -> onnx.ModelProto:
    """It takes a batch of images of any one size, and gives each one's detections, best first and padded."""
    graph, inner = onnx.parser.parse_graph(_text(spec)), compose.add_prefix_graph(network.graph, NETWORK)
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in _settings(spec).items())
    tile = next(part for part in _graphs(graph) if part.name == "each_tile")
    nodes = [new for node in tile.node for new in (inner.node if node.op_type == "Network" else [node])]
    tile.CopyFrom(helper.make_graph(nodes, tile.name, tile.input, tile.output, inner.initializer))
    return helper.make_model(graph, ir_version=network.ir_version, opset_imports=network.opset_import)


def check_pipeline(plain: Predictor, final: Predictor, images: Sequence[Image]) -> None:
    """Equal scores may fall either way at the detection limit, so only the better half need be found, and not all."""
    shared = []
    for image in images:
        expected, found = plain(image, threshold=0), final(image, threshold=0)
        for one in expected[: (len(expected) + 1) // 2]:
            alike = (found.labels == one.labels) & (np.abs(found.scores - one.scores) < 0.02)
            shared.append((iou(found.boxes[alike], one.boxes[0]) > 0.9).any())
    if shared and np.mean(shared) < LEAST_SHARED:
        raise UserError(
            f"With NMS inside, the file finds {np.mean(shared):.0%} of what it does without, so nothing was written."
        )
