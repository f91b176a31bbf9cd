"""How a convolution runs on each platform."""
