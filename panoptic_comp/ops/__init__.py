"""Tensors in, tensors out. `arrays`, `resample` and `enlarged_logits` also take NumPy arrays."""
