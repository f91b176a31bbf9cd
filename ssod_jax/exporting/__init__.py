"""A run as one ONNX file."""

import ssod_jax.inference.onnx  # noqa: F401  It turns telemetry off before any module here imports ONNX Runtime.
