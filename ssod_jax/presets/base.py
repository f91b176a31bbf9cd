"""The keys that every detector family shares. docs/configs.md explains each."""

from ml_collections import ConfigDict


def base_config(detector: str) -> ConfigDict:
    return ConfigDict(
        {
            "detector": detector,
            "seed": 0,
            "init_from": "",
            "data": {
                "source": "",
                "train_split": "train",
                "val_split": "auto",
                "holdout": 0.1,
                "classes": (),
                "masks": "",
                "task": "detection",
                "image_size": 320,
                "workers": -1,
            },
            "optimizer": {
                "learning_rate": 1e-3,
                "schedule": "linear",
                "warmup_steps": 30,
                "weight_decay": 0.0,
                "clip_norm": 0.0,
                "ema": 0.0,
                "orthogonal": False,
            },
            "train": {
                "steps": 0,
                "minutes": 0.0,
                "epochs": 30.0,
                "batch_size": 8,
                "accumulate": 1,
                "precision": "auto",
                "evaluations": 4,
                "val_images": 500,
                "patience": 0,
                "log_every": 10,
                "save_seconds": 120.0,
                "keep": 1,
            },
        }
    )
