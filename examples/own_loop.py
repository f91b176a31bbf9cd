"""A training loop of your own, on the package's data pipeline, network, loss and scorer.

python examples/own_loop.py DATA [STEPS]
"""

import sys

import jax
import optax
from flax.traverse_util import path_aware_map
from ml_collections import ConfigDict

from ssod_jax import configure_process, parts, preset


def train(config: ConfigDict, source: str, steps: int) -> dict[str, float]:
    dataset = parts.open_dataset(source)
    examples = dataset.split("train")
    config = parts.resolve(config, dataset.classes, examples)
    detector = parts.build_detector(config, dataset.classes)
    batches = parts.Batches(detector.sampler(examples, augment=True), config.train.batch_size, config.seed)

    rest = parts.starting_variables(detector, config)
    params = rest.pop("params")
    scales = path_aware_map(lambda path, _: detector.rate_scale(path), params)  # Spares a pretrained backbone.
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, config.optimizer.learning_rate, steps // 10, steps))

    @jax.jit
    def update(params: dict, rest: dict, opt_state: optax.OptState, batch: dict, key: jax.Array) -> tuple:
        def loss(params: dict) -> tuple[jax.Array, dict]:
            variables = {"params": params, **rest}
            outputs, after = detector.module.apply(variables, batch["image"], train=True, rngs=key, mutable=list(rest))
            return sum(detector.loss(outputs, batch).values()), after

        (value, rest), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updates, opt_state = optimizer.update(gradients, opt_state)
        return (
            jax.tree.map(lambda old, step, scale: old + scale * step, params, updates, scales),
            rest,
            opt_state,
            value,
        )

    opt_state, key = optimizer.init(params), jax.random.key(config.seed)
    with batches.stream(start=0, workers=0) as stream:
        for step in range(steps):
            params, rest, opt_state, loss = update(params, rest, opt_state, next(stream), jax.random.fold_in(key, step))
            if step % 50 == 0:
                print(f"Step {step}: loss {loss:.3f}")
    return parts.score(parts.predictor_of(detector, {"params": params, **rest}), dataset.split("val"))


if __name__ == "__main__":
    configure_process()
    print(train(preset("ssod_small"), sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 300))
