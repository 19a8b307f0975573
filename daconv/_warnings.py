"""Warnings that a process sees once."""

import warnings

already_given: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    if topic not in already_given:
        already_given.add(topic)
        warnings.warn(f"daconv: {message}", stacklevel=2)
