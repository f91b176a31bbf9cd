"""An augmentation: cutout (DeVries and Taylor, 2017) paints squares over the image.

ssod inspect --data=scenes --config=examples/cutout.py --sheet=cutout.jpg
ssod train --config=examples/cutout.py --workdir=runs/cutout --config.augmentation.cutout.holes=5
"""

from dataclasses import dataclass

import numpy as np
from ml_collections import ConfigDict

from ssod_jax import preset
from ssod_jax.parts import AUGMENTATIONS, View


@AUGMENTATIONS.register("cutout")
@dataclass
class Cutout:
    holes: int = 3
    side: float = 0.1  # As a share of the view's shorter side.

    def __call__(self, view: View, rng: np.random.Generator) -> View:
        """Draws from `rng` alone, so that a resumed run sees the same pixels."""
        image = view.image.copy()
        side = round(self.side * min(image.shape[:2]))
        for top, left in rng.integers(np.subtract(image.shape[:2], side) + 1, size=(self.holes, 2)):
            image[top : top + side, left : left + side] = rng.integers(256, size=3)
        return view._replace(image=image)


def get_config() -> ConfigDict:
    config = preset("ssod_small")
    config.augment.chain = (*config.augment.chain, "cutout")
    return config
