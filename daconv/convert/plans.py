"""Which depth each layer gets, worked out by following one call."""

import contextlib
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from daconv._ops import torch_private
from daconv._ops.torch_private import example_value
from daconv._ops.window import Window, output_size
from daconv.convert import meeting, places, rules
from daconv.convert.follower import Follower, follow
from daconv.convert.grids import Grid
from daconv.convert.lines import Tables
from daconv.convert.meeting import Found
from daconv.convert.places import Lost, Place
from daconv.convert.views import tensors_in

# For each layer's id, the shapes of its inputs, each with the numbers of its grids, in turn.
Sites = dict[str, list[tuple[Sequence[int], list[int]]]]
ANY_LAYER = ""  # an id for all, where the shape alone tells the grid


class Plan:
    def __init__(self) -> None:
        self.grids: list[Grid] = []
        self.sites: Sites = {}
        self.outputs: list[Found] = []
        self.is_repeatable = True

    def simplify(self) -> None:
        every = [site for sites in self.sites.values() for site in sites]
        for _, turns in every:
            if len(set(turns)) == 1:
                del turns[1:]
        by_shape = {str(shape): (shape, turns) for shape, turns in every}
        if all(len(turns) == 1 and turns == by_shape[str(shape)][1] for shape, turns in every):
            self.sites[ANY_LAYER] = list(by_shape.values())


def _random_state() -> object:
    numpy_random = sys.modules.get("numpy.random")
    return random.getstate(), numpy_random and repr(numpy_random.get_state()[2:])


def _pair(sizes: Sequence[int]) -> list[int]:
    return [example_value(size) for size in sizes[-2:]]


def _agree(first: Found, second: Found) -> bool:
    """Unless they are known to differ."""
    if not isinstance(first, Place) or not isinstance(second, Place):
        return True
    rank = min(len(first.dims), len(second.dims))
    first, second = (replace(place, dims=place.dims[-rank:]) for place in (first, second))
    return meeting.alike(first, second)


class Survey:
    """Makes a plan while the call runs, and serves its layers meanwhile."""

    def __init__(self, model: nn.Module, depth: Tensor, seeds: list[tuple[Tensor, Place]]) -> None:
        self.model, self.depth, self.plan = model, depth, Plan()
        self.depths: list[Tensor] = []
        self.numbers: dict[object, int] = {}
        self.has_gradients = torch.is_grad_enabled()
        has_values = not (torch_private.has_no_values(depth) or depth.is_meta)
        self.tables = Tables(torch.device("cpu") if has_values else depth.device)
        self.follower, self.convolutions_served = Follower(), 0
        for tensor, place in seeds:
            self.follower.put(tensor, place)

    def run(self, function: Callable[[], Any], layers: Sequence[Any]) -> Any:
        state = _random_state()
        with self.follower.following(self.model):
            output = function()
        self.plan.simplify()
        self.plan.outputs = [self.follower.find(tensor) for tensor in tensors_in(output)]
        idle = [layer for layer in layers if layer.converted_id not in self.plan.sites]
        if state != _random_state() or (idle and self.follower.has_read_values):
            self.plan.is_repeatable = False
        filters = {seen.filter_id for seen in self.follower.convolutions}
        for layer in idle:
            ids = {name: id(parameter) for name, parameter in layer.named_parameters()}
            if (
                ids.get("weight") in filters
                and ids.get("depth_bias.weight") not in self.follower.used
            ):
                raise self._refusal(layer, "the model uses its weight without calling it")
        return output

    def _refusal(self, layer: nn.Module, reason: str) -> Exception:
        names = (name for name, module in self.model.named_modules() if module is layer)
        name = next(names, None) or layer.converted_name
        return RuntimeError(
            f"daconv: {name!r} cannot be given depth: {reason}. Leave it out, as in "
            f"`convert(model, layers=lambda name, conv: name != {layer.converted_name!r})`, or "
            'name the parts to convert, as in `layers="backbone"`.'
        )

    def depth_for(self, layer: Any, input: Tensor, output: Tensor | None) -> Tensor:
        """`output` is given for a layer with its own forward, which may pad or resize."""
        if example_value(input.numel()) == 0:
            self.plan.is_repeatable = False
            return self.depth.new_empty(0, *input.shape[-2:])
        self.plan.is_repeatable &= not self.follower.has_read_values
        found = self.follower.find(input) if output is None else self._inner(layer, input, output)
        self.convolutions_served = len(self.follower.convolutions)
        grid = found and follow("its own input", [found], Grid, found)
        if grid is None:
            raise self._refusal(layer, "its input does not come from the image")
        if not isinstance(grid, Grid):
            reason = "its input has no rows and columns of the image"
            if isinstance(found, Lost):
                reason = f"the image's pixels cannot be followed through `{found.cause}`"
            raise self._refusal(layer, reason)
        number = self.numbers.setdefault(grid.place.key, len(self.depths))
        if number == len(self.depths):
            self.plan.grids.append(grid)
            self.depths.append(self._sample(grid))
        sites = self.plan.sites.setdefault(layer.converted_id, [])
        examples = list(map(example_value, input.shape))
        turns = next((t for s, t in sites if list(map(example_value, s)) == examples), None)
        if turns is None:
            sites.append((input.shape, turns := []))
        turns.append(number)
        return self.depths[number]

    def _sample(self, grid: Grid) -> Tensor:
        # A checkpoint must not count what is saved here, since recomputing does not come here.
        hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
        hiding = hooks if torch_private.has_saving_hooks() else contextlib.nullcontext()
        with self.follower.paused(), torch.set_grad_enabled(self.has_gradients), hiding:
            return grid.sample(self.depth, self.tables)

    def _inner(self, layer: Any, input: Tensor, output: Tensor) -> Found:
        """The place of what the layer's own forward has convolved, padded as its bias needs."""
        result, window = self.follower.find(output), layer.bias_window()
        found = self.follower.find(input)
        shape: Any = input.shape
        for seen in reversed(self.follower.convolutions[self.convolutions_served :]):
            kernel, stride, padding, dilation = seen.window
            if (*kernel, *stride, *dilation) == tuple(window[:6]) and _agree(seen.output, result):
                found, shape = seen.input, list(seen.shape)
                for index, (used, own) in enumerate(zip(padding, window[6:8], strict=True), -2):
                    if example_value(used) < own:
                        raise self._refusal(layer, "its own forward() changes its padding")
                    shape[index] += 2 * (used - own)
                    if isinstance(found, Place):
                        found = places.padded(found, index, shape[index], used - own)
                break
        else:
            if isinstance(found, Place):
                expected = follow("", [found], rules.windowed, found, output.shape, window)
                shape = shape if _agree(expected, result) else None
        if shape is None or _pair(output_size(window, shape)) != _pair(output.shape):
            raise self._refusal(layer, "its own forward() moves the convolution's output")
        return found

    def note_window(self, input: Tensor, output: Tensor, window: Window) -> None:
        """For the paper's layer, whose plain form has more steps than are worth following."""
        if found := self.follower.find(input):
            moved = follow("depth_aware", [found], rules.windowed, found, output.shape, window)
            self.follower.put(output, moved)
