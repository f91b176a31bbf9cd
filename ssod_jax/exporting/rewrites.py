"""Changes to a graph that keep its result and make it quicker on a CPU. Each leaves alone what it does not fit."""

import itertools

import numpy as np
import onnx_ir as ir

from ssod_jax.nn.conv import space_to_depth

TO_PLANAR, TO_INTERLEAVED = [0, 3, 1, 2], [0, 2, 3, 1]


def constant(graph: ir.Graph, array: np.ndarray) -> ir.Value:
    name = next(name for number in itertools.count() if (name := f"rewritten_{number}") not in graph.initializers)
    value = ir.Value(name=name, const_value=ir.tensor(np.ascontiguousarray(array), name=name))
    graph.register_initializer(value)
    return value


def array_of(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _source(node: ir.Node | None, op_type: str) -> ir.Node | None:
    """The node that makes `node`'s first input, if it is of this type."""
    producer = node.inputs[0].producer() if node is not None and node.inputs[0] is not None else None
    return producer if producer is not None and producer.op_type == op_type else None


def _repeats(gather: ir.Node, axis: int) -> int | None:
    """How many times, if all that `gather` does is repeat each cell of a feature map along `axis`."""
    shape, taken = gather.inputs[0].shape if gather.inputs[0] else None, array_of(gather.inputs[1])
    if gather.attributes.get_int("axis") != axis or taken is None or shape is None or len(shape) != 4:
        return None
    side = shape[axis]
    if not isinstance(side, int) or not np.array_equal(taken, np.arange(side).repeat(taken.size // side)):
        return None
    return taken.size // side


def gathers_to_resizes(graph: ir.Graph) -> None:
    """Upsampling arrives as a gather of rows and one of columns, which would pin a transpose on either side."""
    for columns in [node for node in graph if node.op_type == "Gather"]:
        rows = _source(columns, "Gather")
        if rows is None or not (down := _repeats(rows, axis=1)) or not (across := _repeats(columns, axis=2)):
            continue
        planar = ir.node("Transpose", rows.inputs[:1], {"perm": TO_PLANAR})
        scales = constant(graph, np.array([1, 1, down, across], np.float32))
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        resize = ir.node("Resize", [*planar.outputs, None, scales], nearest)
        back = ir.node("Transpose", resize.outputs, {"perm": TO_INTERLEAVED})
        graph.insert_after(columns, [planar, resize, back])
        columns.outputs[0].replace_all_uses_with(back.outputs[0])


def pad_inside_pools(graph: ir.Graph) -> None:
    """After a ReLU, a border of zeros never wins, so the pool's own padding does the same without a copy."""
    for pool in [node for node in graph if node.op_type == "MaxPool"]:
        pad = _source(pool, "Pad")
        if pad is None or _source(pad, "Relu") is None or any(pool.attributes.get_ints("pads", [])):
            continue
        margins, *fill = map(array_of, pad.inputs[1:])
        zeros = pad.attributes.get_string("mode", "constant") == "constant" and not any(map(np.any, fill))
        if zeros and margins is not None and margins.size == 8 and not margins.reshape(2, 4)[:, :2].any():
            pool.attributes.pop("auto_pad", None)
            pool.attributes.add(ir.AttrInt64s("pads", margins.reshape(2, 4)[:, 2:].ravel().tolist()))
            pool.replace_input_with(0, pad.inputs[0])


def normalise_by_rows(graph: ir.Graph) -> None:
    """Repeats each colour's mean and scale along a row: broadcast three at a time, they cost more than a layer."""
    for node in [node for node in graph if node.op_type in ("Add", "Sub", "Mul", "Div")]:
        shape, colours = node.outputs[0].shape, array_of(node.inputs[1])
        if colours is not None and colours.shape == (1, 1, 1, 3) and shape is not None and isinstance(shape[-2], int):
            node.replace_input_with(1, constant(graph, colours.repeat(shape[-2], axis=2)))


def stem_on_blocks(graph: ir.Graph) -> None:
    """Turns a first layer of stride 2 over three colours into one of stride 1 over blocks of 2×2 pixels.

    The 8-bit dot-product instructions take four channels at a time, which twelve allows and three does not.
    """
    convolution = next(node for node in graph if node.op_type == "Conv")
    planar, kernel = _source(convolution, "Transpose"), array_of(convolution.inputs[1])
    pixels = planar.inputs[0] if planar else None
    if planar is None or kernel is None or pixels is None or pixels.shape is None or not pixels.shape.is_static():
        return
    batch, height, width, colours = pixels.shape.numpy()
    side = kernel.shape[2]
    strides, pads = (list(convolution.attributes.get_ints(name, [])) for name in ("strides", "pads"))
    if (colours, strides, pads, side % 4, height % 2, width % 2) != (3, [2, 2], [side // 2] * 4, 3, 0, 0):
        return
    blocks = (side + 1) // 2
    kernel = np.pad(kernel, ((0, 0), (0, 0), (1, 0), (1, 0))).transpose(TO_INTERLEAVED)
    kernel = np.ascontiguousarray(space_to_depth(kernel, 2, 2).transpose(TO_PLANAR))
    pairs = ir.node("Reshape", [pixels, constant(graph, np.array([batch * height // 2, 2, width // 2, 6]))])
    squares = ir.node("Transpose", pairs.outputs, {"perm": [0, 2, 1, 3]})
    flat = ir.node("Reshape", [*squares.outputs, constant(graph, np.array([batch, height // 2, width // 2, 12]))])
    moved = ir.node("Transpose", flat.outputs, {"perm": TO_PLANAR})
    margins = {"pads": [blocks // 2] * 2 + [blocks // 2 - 1] * 2}
    stem = ir.node("Conv", [*moved.outputs, constant(graph, kernel), *convolution.inputs[2:]], margins)
    graph.insert_after(convolution, [pairs, squares, flat, moved, stem])
    convolution.outputs[0].replace_all_uses_with(stem.outputs[0])


def norms_to_convolutions(graph: ir.Graph) -> None:
    """A BatchNorm with no convolution before it becomes one itself, channel by channel, which can run in int8."""
    for norm in [node for node in graph if node.op_type == "BatchNormalization"]:
        arrays = [array for array in map(array_of, norm.inputs[1:]) if array is not None]
        shape = norm.inputs[0].shape if norm.inputs[0] else None
        if len(arrays) != 4 or shape is None or len(shape) != 4:
            continue
        scale, shift, mean, variance = arrays
        gain = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        weights = constant(graph, gain.reshape(-1, 1, 1, 1)), constant(graph, shift - mean * gain)
        convolution = ir.node("Conv", [norm.inputs[0], *weights], {"group": len(gain), "kernel_shape": [1, 1]})
        graph.insert_after(norm, convolution)
        norm.outputs[0].replace_all_uses_with(convolution.outputs[0])


def split_last_layers(graph: ir.Graph, hidden: set[str]) -> None:
    """Follows each costly output layer with an identity. The layer can then run in int8 with its channels rescaled
    apart, and the identity undoes that in float32. `hidden` names the values that some convolution depends on."""
    for last in [node for node in graph if node.op_type == "Conv" and node.outputs[0].name not in hidden]:
        if (kernel := array_of(last.inputs[1])) is not None and kernel.shape[-1] > 1:
            ones = constant(graph, np.ones((len(kernel), 1, 1, 1), np.float32))
            identity = ir.node("Conv", [None, ones], {"group": len(kernel), "kernel_shape": [1, 1]})
            graph.insert_after(last, identity)
            last.outputs[0].replace_all_uses_with(identity.outputs[0])
            identity.replace_input_with(0, last.outputs[0])
