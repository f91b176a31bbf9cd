"""Scores a model on a split, as a row of one of the manual's tables.

python benchmarks/scores.py ready ssod_small_voc VOC2007 --split test
"""

import argparse
from pathlib import Path

from figures import accept_record, points, record

import ssod_jax

COLUMNS = {"voc07_map": "VOC07 mAP", "voc12_map": "VOC12 mAP", "coco_ap": "COCO AP"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("table", "model", "data"):
        parser.add_argument(name)
    parser.add_argument("--split", default="test")
    parser.add_argument("--out", help="where the detections go")
    accept_record(parser)
    args = parser.parse_args()
    ssod_jax.configure_process()
    scores = ssod_jax.evaluate(args.model, args.data, split=args.split, masks=False, out=args.out)
    row = {"Model": f"`{Path(args.model).name}`", "Data": f"{Path(args.data).name} `{args.split}`"}
    row |= {"Images": scores["images"]} | {name: points(scores[key]) for key, name in COLUMNS.items() if key in scores}
    if "accuracy" in scores:
        row["Accuracy"] = f"{scores['accuracy']:.2%}"
    record(args.record, args.table, row, keys=2)
