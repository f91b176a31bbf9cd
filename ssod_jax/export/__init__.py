"""A run as one ONNX file."""

import ssod_jax.runtime.onnx  # noqa: F401  It turns telemetry off before any module here imports ONNX Runtime.
