"""Training: state, optimizer, step, validation and the loop that joins them."""
