import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from ssod_jax.backend import compiling


def test_a_truncated_cache_entry_is_replaced(tmp_path):
    def compile_anew():
        assert float(jax.jit(lambda x: x * 3 + 1)(np.float32(2))) == 7
        (entry,) = tmp_path.glob("*-cache")
        return entry

    compiling.start()
    own = {"jax_compilation_cache_dir": str(tmp_path), "jax_persistent_cache_min_compile_time_secs": 0}
    usual = {name: jax.config.values[name] for name in own}
    try:
        for name, value in own.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()
        entry = compile_anew()
        entry.write_bytes(entry.read_bytes()[:100])
        assert compile_anew().stat().st_size > 100
    finally:
        for name, value in usual.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()
