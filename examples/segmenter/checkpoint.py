"""Saving a run, and resuming it."""

import argparse
from pathlib import Path
from typing import Any

import torch


class Checkpoint:
    """Everything that a run needs in order to go on, in one file."""

    def __init__(self, args: argparse.Namespace, **parts: Any) -> None:
        self.path: Path = args.out / "checkpoint.pt"
        self.parts = parts
        free = ("folder", "out", "device", "save_every", "graphs")
        self.settings = {name: value for name, value in vars(args).items() if name not in free}

    def save(self, step: int) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        unfinished = self.path.with_suffix(".tmp")  # a kill must not leave half a checkpoint
        torch.save({"step": step, "settings": self.settings, **state}, unfinished)
        unfinished.replace(self.path)

    def restore(self) -> int:
        """Returns the number of steps already made."""
        if not self.path.exists():
            return 0
        state = torch.load(self.path, map_location="cpu")
        changed = {k: v for k, v in state["settings"].items() if self.settings[k] != v}
        if changed:
            raise ValueError(f"{self.path} was made with {changed}. Use those, or another --out")
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        return int(state["step"])
