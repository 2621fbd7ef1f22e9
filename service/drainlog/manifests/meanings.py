"""What the CRD and the reference say of a declared field, in Markdown."""

import ast
import inspect
from enum import Enum
from functools import cache
from itertools import pairwise
from typing import get_args, get_origin

from drainlog.model.fields import Declared, Form, Part, value_words


def meaning(declared: Declared) -> str:
    """Its docstring, and then its bounds."""
    field, kind = declared.field, declared.type
    if (about := _docstrings(declared.part).get(declared.name)) is None:
        raise TypeError(f"{declared.part.__name__}.{declared.name} needs a docstring under it")
    choices = field.choices or (kind if isinstance(kind, type) and issubclass(kind, Enum) else ())
    unsaid = any(f"`{choice}`" not in about for choice in choices)
    is_list = any(get_origin(member) is tuple for member in (kind, *get_args(kind)))
    sentences = (
        about,
        unsaid and f"{'Any' if is_list else 'One'} of {', '.join(f'`{choice}`' for choice in choices)}.",
        field.most and f"Up to {field.most}.",
        field.bounds and f"From {field.bounds[0]} to {field.bounds[1]}.",
        field.not_zero and f"It may not be {'empty' if is_list else 0}.",
    )
    return " ".join(str(sentence) for sentence in sentences if sentence)


def default_text(declared: Declared) -> str:
    default, field = declared.default, declared.field
    if field.default or declared.required:
        return field.default or "required"
    if isinstance(default, Part) or default in ("", (), {}) or (default is None and field.form is not Form.DURATION):
        return "none"
    return f"`{field.absent or ('true' if default is True else value_words(default, field))}`"


@cache
def _docstrings(part: type[Part]) -> dict[str, str]:
    """The string under each attribute, which Python keeps only in the source."""
    [definition] = ast.parse(inspect.getsource(part)).body
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found
