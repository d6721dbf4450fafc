"""The built-in message and reduce functions.

Besides those below there is `a_op_b(left_field, right_field, out)` for every two of `u` (source),
`v` (destination) and `e` (edge), and for `add`, `sub`, `mul`, `div` and `dot`: `u_mul_e`, say.
"""

import itertools
from collections.abc import Callable

from khop._base.arguments import as_text
from khop.dgl._errors import absent_from
from khop.dgl._messages import Message, Reducer

_PLACES = {"u": "src", "v": "dst", "e": "edge"}


def _field(name: object) -> str:
    return as_text(name, "the name of a field")


def copy_u(u: str, out: str) -> Message:
    """Sends the source's field `u` as the message `out`."""
    return Message(("src",), (_field(u),), _field(out))


def copy_e(e: str, out: str) -> Message:
    """Sends the edge's field `e` as the message `out`."""
    return Message(("edge",), (_field(e),), _field(out))


def sum(msg: str, out: str) -> Reducer:
    """Puts the sum of each node's messages `msg` into its field `out`."""
    return Reducer("sum", _field(msg), _field(out))


def mean(msg: str, out: str) -> Reducer:
    """Puts the mean of each node's messages `msg` into its field `out`."""
    return Reducer("mean", _field(msg), _field(out))


def max(msg: str, out: str) -> Reducer:
    """Puts the maximum of each node's messages `msg` into its field `out`."""
    return Reducer("max", _field(msg), _field(out))


def min(msg: str, out: str) -> Reducer:
    """Puts the minimum of each node's messages `msg` into its field `out`."""
    return Reducer("min", _field(msg), _field(out))


def _binary(left: str, op: str, right: str) -> Callable[[str, str, str], Message]:
    def message(lhs_field: str, rhs_field: str, out: str) -> Message:
        fields = _field(lhs_field), _field(rhs_field)
        return Message((_PLACES[left], _PLACES[right]), fields, _field(out), op)

    message.__name__ = message.__qualname__ = f"{left}_{op}_{right}"
    message.__doc__ = f"Sends `{op}` of a field of {left} and one of {right} as the message `out`."
    return message


_BINARY = {
    f"{left}_{op}_{right}": _binary(left, op, right)
    for left, right in itertools.permutations(_PLACES, 2)
    for op in ("add", "sub", "mul", "div", "dot")
}
globals().update(_BINARY)

__all__ = ["copy_e", "copy_u", "max", "mean", "min", "sum"]
__all__ += _BINARY
__getattr__ = absent_from("dgl.function")
