"""A3Net: a pyramid of fully connected kernels with large strides, for one CPU core."""
