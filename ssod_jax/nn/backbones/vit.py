"""DINOv2 (Oquab et al., 2023) with registers (Darcet et al., 2023) as a backbone, at any input shape.

Its patches are 14 pixels across, and a pyramid wants strides that halve. So it takes patches of 16 pixels, through a
first layer that shrinks each to 14. The finer maps are the pixels themselves, which the hourglass learns to read.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ssod_jax.errors import UserError
from ssod_jax.nn.backbones.base import Backbone
from ssod_jax.nn.backbones.timm import FULL_WIDTH, read_weights
from ssod_jax.nn.conv import space_to_depth
from ssod_jax.nn.kernels.compute import PORTABLE, Compute, product_precision
from ssod_jax.registry import BACKBONES

Tokens = Float[Array, "b n c"]

TRAINED_PATCH, TRAINED_CELLS, REGISTERS, BLOCKS = 14, 37, 4, 12
HEADS = {"small": 6, "base": 12}
BLOCKS_PER_STAGE = 3
TIMM_LAYERS = {"attn.qkv": "qkv", "attn.proj": "project", "mlp.fc1": "expand", "mlp.fc2": "contract"}


def resampling(size: int, new_size: int) -> Float[np.ndarray, "new_size size"]:
    """Bicubic resizing along one axis, as a matrix."""
    identity = PIL.Image.fromarray(np.eye(size, dtype=np.float32))
    return np.asarray(identity.resize((size, new_size), PIL.Image.Resampling.BICUBIC))


def patches(x: Float[Array, "b h w c"], side: int) -> Float[Array, "b y x side*side*c"]:
    x = jnp.pad(x, ((0, 0), (0, -x.shape[1] % side), (0, -x.shape[2] % side), (0, 0)))
    return space_to_depth(x, side, side)


def _product(a: Array, b: Array, compute: Compute) -> Array:
    operands, precision = (x.astype(compute.dtype) for x in (a, b)), product_precision(compute.dtype)
    return jnp.matmul(*operands, precision=precision, preferred_element_type=compute.activations)


def _attend(query: Array, key: Array, value: Array, compute: Compute) -> Float[Array, "b n heads c"]:
    if compute.accelerator and compute.dtype == jnp.bfloat16 and query.shape[-1] == FULL_WIDTH:
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    logits = _product(query.swapaxes(1, 2) * query.shape[-1] ** -0.5, key.transpose(0, 2, 3, 1), compute)
    return _product(nn.softmax(logits.astype(jnp.float32)), value.swapaxes(1, 2), compute).swapaxes(1, 2)


class Dense(nn.Module):
    features: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        y = _product(x.reshape(-1, x.shape[-1]), kernel, self.compute)
        y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
        return y.reshape(*x.shape[:2], -1)


class Block(nn.Module):
    heads: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        width, dense = x.shape[-1], partial(Dense, compute=self.compute)
        gains = [self.param(name, nn.initializers.ones, (width,)) for name in ("ls1", "ls2")]
        qkv = dense(3 * width, name="qkv")(nn.LayerNorm(name="norm1")(x))
        query, key, value = (part.reshape(*x.shape[:2], self.heads, -1) for part in jnp.split(qkv, 3, axis=-1))
        x = x + gains[0] * dense(width, name="project")(_attend(query, key, value, self.compute).reshape(x.shape))
        hidden = nn.gelu(dense(4 * width, name="expand")(nn.LayerNorm(name="norm2")(x)), approximate=False)
        return x + gains[1] * dense(width, name="contract")(hidden)


class Dinov2(Backbone):
    size: str = "small"
    compute: Compute = PORTABLE
    width: int = FULL_WIDTH
    """Of each attention head. Trained weights fit only the full width."""
    blocks: tuple[int, ...] = (6, 9, 12)
    """Those whose outputs are stacked, counted from 1. Any after the last are left out."""
    dropout: float = 0.0
    """The share of the stacked channels that each training sample loses."""
    patch: int = 16

    strides = (4, 8, 16)
    storable = True

    def __call__(
        self, images: Float[Array, "b h w 3"], train: bool, features: Float[Array, "b y x c"] | None = None
    ) -> list[Float[Array, "b _ _ _"]]:
        features = self.features(images) if features is None else features
        if train and self.dropout:
            kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.dropout, features[:, :1, :1].shape)
            features = features * kept / (1 - self.dropout)
        return [*(patches(images, stride) for stride in self.strides[:-1]), features]

    @nn.compact
    def features(self, images: Float[Array, "b h w 3"]) -> Float[Array, "b y x c"]:
        width, small = HEADS[self.size] * self.width, nn.initializers.normal(0.02)
        kernel = self.param("patch_kernel", small, (TRAINED_PATCH, TRAINED_PATCH, 3, width))
        positions = self.param("positions", small, (TRAINED_CELLS, TRAINED_CELLS, width))
        prefix = jnp.concatenate([self.param(name, small, (n, width)) for name, n in (("cls", 1), ("reg", REGISTERS))])
        cells, shrinking = patches(images, self.patch), resampling(self.patch, TRAINED_PATCH).T
        kernel = _along_both(kernel.reshape(TRAINED_PATCH, TRAINED_PATCH, -1), shrinking, shrinking)
        positions = _along_both(positions, *(resampling(TRAINED_CELLS, side) for side in cells.shape[1:3]))
        x = _product(cells.reshape(-1, cells.shape[-1]), kernel.reshape(-1, width), self.compute)
        x = x.reshape(len(cells), -1, width) + positions.reshape(-1, width)
        x = x + self.param("patch_bias", nn.initializers.zeros, (width,))
        x = jnp.concatenate([jnp.broadcast_to(prefix, (len(x), *prefix.shape)), x], axis=1)
        norm, stacked = nn.LayerNorm(name="norm"), []
        for number in range(max(self.blocks)):
            x = Block(HEADS[self.size], self.compute, name=f"block{number}")(x)
            if number + 1 in self.blocks:
                stacked.append(norm(x[:, len(prefix) :]))
        return jnp.concatenate(stacked, axis=-1).reshape(*cells.shape[:3], -1)

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """The embeddings are the stem, and every three blocks a stage. The last norm goes with the last stage."""
        block = int(path[0].removeprefix("block")) if path[0].startswith("block") else -1
        return 1 + (BLOCKS - 1 if path[0] == "norm" else block) // BLOCKS_PER_STAGE < self.frozen.stages

    def published_weights(self) -> dict[str, str]:
        return {"auto": f"timm/vit_{self.size}_patch14_reg4_dinov2.lvd142m"}

    def safe_learning_rate(self) -> float:
        return 2e-5

    def load(self, weights: str) -> dict[str, Any]:
        params: dict[tuple[str, ...], np.ndarray] = {}
        arrays = read_weights(weights)
        if "reg_token" not in arrays:
            raise UserError(f"{weights} is not a DINOv2 with registers, in timm's names. Set model.weights=auto.")
        for name, array in arrays.items():
            if path := self._path_of(name):
                params[path] = np.ascontiguousarray(_laid_out(name, array), np.float32)
        return {"params": unflatten_dict(params)}

    def _path_of(self, name: str) -> tuple[str, ...] | None:
        stem = {"patch_embed.proj.weight": "patch_kernel", "patch_embed.proj.bias": "patch_bias"}
        if leaf := (stem | {"pos_embed": "positions", "cls_token": "cls", "reg_token": "reg"}).get(name):
            return (leaf,)
        *layers, leaf = name.split(".")
        leaf = {"weight": "scale" if "norm" in name else "kernel"}.get(leaf, leaf)
        if layers[:1] != ["blocks"]:
            return (*layers, leaf)
        if int(layers[1]) >= max(self.blocks):
            return None
        layer = ".".join(layers[2:])
        return (f"block{layers[1]}", TIMM_LAYERS.get(layer, layer), *([] if leaf == "gamma" else [leaf]))


def _along_both(x: Float[Array, "h w c"], down: np.ndarray, across: np.ndarray) -> Float[Array, "y x c"]:
    rows = jnp.matmul(down, x.reshape(len(x), -1), precision="highest").reshape(len(down), *x.shape[1:])
    return jnp.matmul(across[None], rows, precision="highest")


def _laid_out(name: str, array: np.ndarray) -> np.ndarray:
    if name == "pos_embed":
        return array.reshape(TRAINED_CELLS, TRAINED_CELLS, -1)
    return array[0] if name.endswith("_token") else array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T


def _dinov2(
    size: str, config: ConfigDict, compute: Compute, blocks: tuple = (6, 9, 12), dropout: float = 0.1
) -> Dinov2:
    if not (blocks and all(1 <= number <= BLOCKS for number in blocks) and 0 <= dropout < 1):
        raise UserError(f"backbone.dinov2_{size} takes blocks from 1 to {BLOCKS}, and a dropout from 0 to below 1.")
    return Dinov2(size=size, compute=compute, width=config.model.backbone_width, blocks=blocks, dropout=dropout)


for _size in HEADS:
    BACKBONES.register(f"dinov2_{_size}")(partial(_dinov2, _size))
