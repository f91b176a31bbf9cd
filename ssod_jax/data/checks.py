"""Converts every box to continuous upright pixels, repairs what is unambiguous, and names what is not."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ssod_jax.data.findings import Findings
from ssod_jax.data.listing import Entry
from ssod_jax.errors import UserError
from ssod_jax.io.images import TURNS, Header

ROUNDING = 0.01
"""Pixels of overhang that come from rounding in the file, and are clipped without comment."""


class Extent(NamedTuple):
    """The frame that an image's labels are in."""

    size: tuple[int, int]
    orientation: int = 1
    """What turns that frame upright."""


def label_frame(declared: tuple[int, int] | None, header: Header, what: str) -> Extent:
    """Labels are upright, unless their declared size shows that the tool ignored the EXIF orientation."""
    if declared is None or 0 in declared or declared == header.size:
        return Extent(header.size)
    if declared == header.stored_size:
        return Extent(declared, header.orientation)
    raise UserError(
        f"{what} is given as {declared[0]}×{declared[1]}, but the image is {header.size[0]}×{header.size[1]}. "
        "If the image was resized or turned, its labels must be too; otherwise correct the size."
    )


def checked_boxes(
    entries: Sequence[Entry], frames: Sequence[Extent], owners: Int[np.ndarray, " n"], findings: Findings
) -> tuple[Float[np.ndarray, "n 4"], Bool[np.ndarray, " n"]]:
    """All the entries' boxes in one array, and which are sound. `owners` gives each box's entry."""
    boxes = chain.from_iterable(entry.boxes for entry in entries)
    written = np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(owners)).reshape(-1, 2, 2)
    size = np.array([frame.size for frame in frames], np.float64).reshape(-1, 1, 2)[owners]
    normalised = np.array([entry.normalised for entry in entries], bool)[owners]
    offsets = np.array([entry.convention for entry in entries], np.float64).reshape(-1, 2, 1)[owners]

    rotations = np.zeros(len(owners))
    for owner, entry in enumerate(entries):
        if entry.rotations:
            start = np.searchsorted(owners, owner)
            rotations[start : start + len(entry.rotations)] = entry.rotations

    finite = np.asarray(np.isfinite(written).all(axis=(1, 2))) & np.isfinite(rotations)
    rotations[~finite] = 0
    fractions = _fractions(entries, written, finite & ~normalised, owners, findings)
    corners = np.where(finite[:, None, None], written, 0) * np.where(normalised[:, None, None], size, 1)
    swapped = (corners[:, 0] > corners[:, 1]).any(axis=1)
    corners[swapped] = np.sort(corners[swapped], axis=1)
    # An inclusive convention would make a stray click into a box of one pixel.
    corners += np.where((corners[:, 0] == corners[:, 1]).all(axis=1)[:, None, None], 0, offsets)
    turned = rotations % 180 != 0
    corners[turned] = _extents(corners[turned], rotations[turned])
    flat = (corners[:, 0] == corners[:, 1]).any(axis=1)
    clipped = corners.clip(0, size)
    overhang = (np.abs(clipped - corners) > ROUNDING).any(axis=(1, 2))
    gone = (clipped[:, 0] == clipped[:, 1]).any(axis=1)
    outside = np.where(flat, ((corners[:, 1:] < 0) | (corners[:, :1] > size)).any(axis=(1, 2)), gone)
    sound = finite & ~outside & ~fractions

    for index in np.flatnonzero(~sound & ~fractions):
        entry, (width, height) = entries[owners[index]], frames[owners[index]].size
        number = index - np.searchsorted(owners, owners[index])
        fault = f"lies wholly outside the {width}×{height} image" if finite[index] else "is not finite"
        box = ", ".join(f"{value:g}" for value in written[index].ravel())
        findings.problems.append(
            f"{entry.origin}: object {number + 1} ({entry.names[number]!r}) of {entry.image_name} has a box that "
            f"{fault}: ({box})."
        )
    repairs = {
        "boxes with their corners put in order": swapped,
        "turned boxes replaced by their upright extent": turned,
        "boxes clipped to the image": overhang,
        "boxes without area, dropped from training": flat,
    }
    for kind, repaired in repairs.items():
        for owner in owners[repaired & sound]:
            findings.repairs[kind].append(entries[owner].id)
    orientations = np.array([frame.orientation for frame in frames], int)[owners]
    return _upright(clipped, size, orientations).reshape(-1, 4).astype(np.float32), sound


def _fractions(
    entries: Sequence[Entry],
    written: Float[np.ndarray, "n 2 2"],
    in_pixels: Bool[np.ndarray, " n"],
    owners: Int[np.ndarray, " n"],
    findings: Findings,
) -> Bool[np.ndarray, " n"]:
    """The boxes of images whose labels, though due in pixels, all lie within the first two. Each file is named once."""
    small = in_pixels & (written.max(axis=(1, 2)) <= 2)
    small &= ~np.isin(owners, owners[~small]) if small.any() else False
    boxes = written[small]
    telling = (boxes[:, 0] != boxes[:, 1]).all(axis=1) & (
        (boxes % 1 != 0).any(axis=(1, 2)) | (small == in_pixels).all()
    )
    guilty = np.unique(owners[small][telling])
    for origin, entry in {entries[owner].origin: entries[owner] for owner in guilty[::-1]}.items():
        findings.problems.append(
            f"{origin}: the boxes of {entry.image_name} look like fractions of the image, but must be in pixels."
        )
    return np.isin(owners, guilty)


def _extents(corners: Float[np.ndarray, "n 2 2"], degrees: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n 2 2"]:
    """Of boxes turned about their centres."""
    centres, halves = corners.mean(axis=1), (corners[:, 1] - corners[:, 0]) / 2
    angles = np.radians(degrees)[:, None]
    reach = halves * np.abs(np.cos(angles)) + halves[:, ::-1] * np.abs(np.sin(angles))
    return np.stack([centres - reach, centres + reach], axis=1)


def _upright(
    corners: Float[np.ndarray, "n 2 2"], size: Float[np.ndarray, "n 1 2"], orientations: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n 2 2"]:
    for orientation in np.unique(orientations[orientations != 1]):
        swap, *mirrors = TURNS[orientation]
        chosen, axes = orientations == orientation, np.s_[..., :: -1 if swap else 1]
        turned, extent = corners[chosen][axes], size[chosen][axes]
        corners[chosen] = np.sort(np.where(mirrors, extent - turned, turned), axis=1)
    return corners
