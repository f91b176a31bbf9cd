"""Times opening datasets, and checks that two sources hold the same examples.

python benchmarks/datasets.py open SOURCE...
python benchmarks/datasets.py coco FOLDER [--images 118000]    generates the dataset there if it is missing
python benchmarks/datasets.py files FOLDER [--images 118000]   the same for YOLO and VOC, with a file for each image
python benchmarks/datasets.py compare SOURCE SOURCE [--pixels]
"""

import argparse
import contextlib
import io
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import PIL.Image
from figures import accept_record, record
from pycocotools.coco import COCO

from ssod_jax.data.dataset import Dataset
from ssod_jax.data.sources import open_dataset
from ssod_jax.types import Example

OBJECTS_PER_IMAGE = 860_000 / 118_000
POLYGON_POINTS = 28
"""Makes the file as large as train2017's, about 450 MB."""


def _measure(function: Callable[[str], object], source: str) -> tuple[float, float]:
    busy = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        opened = function(source)  # noqa: F841 (freeing it is not timed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return time.process_time() - busy, peak


def report(name: str, function: Callable[[str], object], source: str, machine: str | None) -> None:
    """Each opening has a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        cpu, gib = pool.submit(_measure, function, source).result()
    record(machine, "opening", {"Opening": name, "CPU seconds": round(cpu, 1), "Peak GiB": round(gib, 2)})


def generate_images(folder: Path, images: int) -> None:
    """Distinct 640×480 JPEGs. They are flat, to spare the disk, since only their ends are read."""
    folder.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("RGB", (640, 480)).save(jpeg := io.BytesIO(), "JPEG", comment="0" * 12)
    for number in range(images):
        (folder / f"{number:012}.jpg").write_bytes(jpeg.getvalue().replace(b"0" * 12, b"%012d" % number, 1))


def generate_files(root: Path, images: int) -> None:
    """Three objects in each image."""
    generate_images(root / "images", images)
    (root / "yolo").mkdir()
    (root / "voc").mkdir()
    rng = np.random.default_rng(0)
    for number in range(images):
        rows = rng.integers([0, 110, 110, 5, 5], [80, 530, 370, 100, 100], (3, 5)).tolist()
        lines = (f"{c} {x / 640:.6f} {y / 480:.6f} {w / 320:.6f} {h / 240:.6f}\n" for c, x, y, w, h in rows)
        (root / "yolo" / f"{number:012}.txt").write_text("".join(lines))
        box = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        objects = (box.format(c, x - w, y - h, x + w, y + h) + "</object>" for c, x, y, w, h in rows)
        (root / "voc" / f"{number:012}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")


def time_files(folder: Path, images: int, machine: str | None) -> None:
    if not (root := folder / f"files_{images}").exists():
        generate_files(root, images)
    for format in ("yolo", "voc"):
        report(f"{images:,} images, each with a {format.upper()} file", open_dataset, str(root / format), machine)


def generate_coco(labels: Path, images: int) -> None:
    generate_images(labels.parent.parent / "train2017", images)
    labels.parent.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    count = round(images * OBJECTS_PER_IMAGE)
    boxes = rng.uniform([0, 0, 5, 5], [440, 280, 200, 200], (count, 4)).round(2)
    angles = np.linspace(0, 2 * np.pi, POLYGON_POINTS, endpoint=False)
    ring = (1 + np.column_stack([np.cos(angles), np.sin(angles)])) / 2
    owners, categories = rng.integers(images, size=count).tolist(), rng.integers(1, 81, count).tolist()
    annotations = [
        msgspec.Raw(
            msgspec.json.encode(
                {
                    "segmentation": [(box[:2] + ring * box[2:]).round(2).ravel().tolist()],
                    **{"area": float(box[2] * box[3] * np.pi / 4), "iscrowd": 0, "image_id": owners[number]},
                    **{"bbox": box.tolist(), "category_id": categories[number], "id": number + 1},
                }
            )
        )
        for number, box in enumerate(boxes)
    ]
    content = {
        "images": [{"file_name": f"{n:012}.jpg", "height": 480, "width": 640, "id": n} for n in range(images)],
        "annotations": annotations,
        "categories": [{"id": number, "name": f"class {number}"} for number in range(1, 81)],
    }
    labels.write_bytes(msgspec.json.encode(content))


def time_coco(folder: Path, images: int, machine: str | None) -> None:
    labels = folder / str(images) / "annotations" / "instances_train2017.json"
    if not labels.exists():
        with ProcessPoolExecutor(1) as pool:  # A child inherits its parent's peak memory.
            pool.submit(generate_coco, labels, images).result()
    name = f"{images:,} images, in {labels.stat().st_size / 1e6:.0f} MB of COCO JSON"
    report(name, open_dataset, str(labels.parent.parent), machine)
    report("That JSON alone, by pycocotools", COCO, str(labels), machine)


def _objects(dataset: Dataset, example: Example) -> tuple[list[str], np.ndarray, list[bool]]:
    names = [dataset.classes[label] for label in example.labels]
    order = sorted(range(len(names)), key=lambda index: (names[index], *example.boxes[index].round().tolist()))
    return [names[index] for index in order], example.boxes[order], example.difficult[order].tolist()


def _mask_names(dataset: Dataset, example: Example) -> np.ndarray | None:
    """Classes are numbered alphabetically, since the two sources may order them differently."""
    table = np.arange(256)
    table[1 : len(dataset.classes) + 1] = np.argsort(np.argsort(dataset.classes)) + 1
    return table[example.mask.read()] if example.mask else None


def compare(first: Dataset, second: Dataset, pixels: bool) -> None:
    ours, theirs = ({e.id: (split, e) for split, part in d.splits.items() for e in part} for d in (first, second))
    differing = dict.fromkeys(["split", "size", "classes", "difficult", *(["pixels", "mask"] if pixels else [])], 0)
    gap = 0.0
    for name in ours.keys() & theirs.keys():
        (split_a, a), (split_b, b) = ours[name], theirs[name]
        (names_a, boxes_a, hard_a), (names_b, boxes_b, hard_b) = _objects(first, a), _objects(second, b)
        differing["split"] += split_a != split_b
        differing["size"] += (a.width, a.height) != (b.width, b.height)
        differing["classes"] += names_a != names_b
        differing["difficult"] += hard_a != hard_b
        if names_a == names_b:
            gap = max(gap, np.abs(boxes_a - boxes_b).max(initial=0))
        if pixels:
            differing["pixels"] += not np.array_equal(a.image.read(), b.image.read())
            differing["mask"] += not np.array_equal(_mask_names(first, a), _mask_names(second, b))
    print(f"{len(ours.keys() & theirs.keys()):,} images in both, {len(ours.keys() ^ theirs.keys()):,} in only one")
    print(f"Images that differ: {differing}. Largest gap between boxes: {gap:.4f} px")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["open", "coco", "files", "compare"])
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--pixels", action="store_true", help="also compare every image and mask")
    accept_record(parser)
    args = parser.parse_args()
    if args.job == "coco":
        time_coco(Path(args.sources[0]), args.images, args.record)
    elif args.job == "files":
        time_files(Path(args.sources[0]), args.images, args.record)
    elif args.job == "compare":
        compare(open_dataset(args.sources[0]), open_dataset(args.sources[1]), args.pixels)
    else:
        for source in args.sources:
            report(Path(source).name, open_dataset, source, args.record)


if __name__ == "__main__":
    main()
