"""Times daconv beside PyTorch's layers and the rivals. See `python -m benchmarks --help`."""
