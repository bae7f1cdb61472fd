"""What compiled code does with names. Unlike a reading of the source, it is exact and needs no file."""

import dis
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from types import CodeType, FunctionType

from tune.system.sources import is_users_class

_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RERAISE", "RAISE_VARARGS", "JUMP_FORWARD", "JUMP_BACKWARD")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_READ_ANY_LOCAL = {"locals", "vars", "eval", "exec", "f_locals"}


@cache
def names_used_by(code: CodeType) -> tuple[str, ...]:
    """The globals, attributes and modules that it and the functions inside it name."""
    inner = (name for one in code.co_consts if isinstance(one, CodeType) for name in names_used_by(one))
    return tuple(dict.fromkeys([*code.co_names, *inner]))


@cache
def texts_in(code: CodeType) -> tuple[str, ...]:
    """The constants in it and in the functions inside it that could be names."""
    inner = (text for one in code.co_consts if isinstance(one, CodeType) for text in texts_in(one))
    return (*(one for one in code.co_consts if isinstance(one, str) and one.isidentifier()), *inner)


def computed_from(code: CodeType, offset: int, names: Iterable[str]) -> set[str]:
    """The variables and attributes that the code before this offset assigns from any of these names."""
    found, depends, has_stored = {*names}, False, False
    for step in takewhile(lambda step: step.offset < offset, dis.get_instructions(code)):
        named = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        stores = step.opname.startswith("STORE_")
        depends &= step.opname != "POP_TOP" and (stores or not has_stored)  # else a new statement begins
        if stores and depends:
            found.update(name for name in named if isinstance(name, str))
        elif step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST":
            depends |= any(isinstance(name, str) and name in found for name in named)
        has_stored = stores
    return found


@cache
def attributes_set_by(kind: type) -> frozenset[str]:
    """Those that the methods of the user's own classes assign, among this class and its bases."""
    members = (member for base in filter(is_users_class, kind.__mro__) for member in vars(base).values())
    codes = [member.__code__ for member in members if isinstance(member, FunctionType)]
    return frozenset().union(*map(attributes_set_in, codes))


@cache
def attributes_set_in(code: CodeType) -> frozenset[str]:
    return frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR")


@cache
def future_of_locals(code: CodeType, offset: int) -> tuple[frozenset[str], frozenset[str]]:
    """For a frame that stands at this offset: the locals whose present values it may read, and those that
    it will assign before any read. A local that it never mentions again is in neither.
    """
    if _READ_ANY_LOCAL.intersection(code.co_names):
        return frozenset(code.co_varnames), frozenset()
    bytecode = dis.Bytecode(code)
    steps = [*bytecode]
    places = {step.offset: place for place, step in enumerate(steps)}
    following = [
        [
            *([place + 1] if step.opname not in _NO_NEXT and place + 1 < len(steps) else []),
            *([places[step.argval]] if step.opcode in _JUMPS else []),
            *(places[e.target] for e in bytecode.exception_entries if e.start <= step.offset < e.end),  # type: ignore[attr-defined]
        ]
        for place, step in enumerate(steps)
    ]
    start = max(place for place, step in enumerate(steps) if step.offset <= offset)
    read, assigned = set(), set()
    for name in code.co_varnames:
        pending, reached = [*following[start]], set(following[start])
        for place in pending:
            step = steps[place]
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            if step.opcode not in dis.haslocal or name not in names:
                pending += [other for other in following[place] if other not in reached]
                reached.update(following[place])
            elif step.opname != "STORE_FAST":
                read.add(name)
                break
            else:
                assigned.add(name)
    return frozenset(read), frozenset(assigned - read)
