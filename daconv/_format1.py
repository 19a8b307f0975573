"""Opens the pickles of format 1 (daconv 0.1 and 0.2), which name modules that are gone."""

import sys
from types import ModuleType
from typing import Any

from torch import nn

from daconv.convert import classes, rewriting


class _Old(nn.Module):
    """Stands for one of format 1's classes, until the state arrives."""

    role: str
    plain: type
    parts: tuple[Any, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = vars(self).pop("parts", None) or (type(self),)
        *olds, original = (*parts, parts[-1].plain) if issubclass(parts[-1], _Old) else parts
        module: Any = self
        module.__class__ = original
        roles = [old.role for old in reversed(olds)]
        if roles[0] != classes.MODEL:
            classes.give_role(module, roles[0])
        module.__setstate__(state)
        if roles[0] != classes.MODEL:
            module.label("")
        if classes.MODEL in roles:
            for name, layer in module.named_modules():
                if "converted_id" in vars(layer):
                    layer.converted_name = name
            rewriting.adopt(module)


def _blank(*parts: type) -> _Old:
    module = object.__new__(_Old)
    vars(module)["parts"] = parts
    return module


def _provide(name: str, **members: Any) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


def _old(role: str, plain: type = nn.Module) -> type:
    return type("Format1", (_Old,), {"role": role, "plain": plain})


_provide(
    "daconv.conversion",
    ConvertedConv2d=_old(classes.CONV, nn.Conv2d),
    ConvertedAvgPool2d=_old(classes.POOL, nn.AvgPool2d),
    _ConvertedModel=_old(classes.MODEL),
    _blank=_blank,
)
# Layers drop this from their state.
_provide("daconv._units", UnitsCheck=type("UnitsCheck", (), {}))
