"""The parts of segmentation.py."""
