"""The rules, by the names of their operators."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Shape = Sequence[int]
Rule = Callable[..., Any]
OneRule = TypeVar("OneRule", bound=Rule)

# These take (the first argument's place, the first result's shape, *the other arguments).
OF_FIRST: dict[str, Rule] = {}
# These take (a function that finds a tensor's place, the first result's shape, *the arguments).
OF_ALL: dict[str, Rule] = {}
# Their results have the shape of a tensor, and nothing of its content.
BLANK = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("randint_like", "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}


def rule_for(table: dict[str, Rule], names: str) -> Callable[[OneRule], OneRule]:
    def register(rule: OneRule) -> OneRule:
        table.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def each(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    return values * count if len(values) == 1 else values
