"""A nested value, split into its numbers and its **form**, which is all the rest."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any, NamedTuple


class Form(NamedTuple):
    kind: type
    parts: tuple[tuple[int | str, "Form"], ...] | None = None
    """A tuple's items by their places, or a dataclass's fields by their names."""
    constant: Any = None
    """The value itself, if it is no number and has no parts."""

    @property
    def is_number(self) -> bool:
        return self.kind is int or self.kind is float


def split(value: Any, numbers: list[float]) -> Form:
    """The numbers are appended."""
    kind = type(value)
    if kind is int or kind is float:
        numbers.append(value)
        return Form(kind)
    if not (isinstance(value, tuple) or is_dataclass(kind)):
        return Form(kind, None, value)
    parts = enumerate(value) if isinstance(value, tuple) else vars(value).items()
    return Form(kind, tuple([(key, split(part, numbers)) for key, part in parts]))


def joined(form: Form, numbers: Iterator[Any]) -> Any:
    if form.parts is None:
        return next(numbers) if form.is_number else form.constant
    parts = {key: joined(part, numbers) for key, part in form.parts}
    if issubclass(form.kind, tuple):
        return getattr(form.kind, "_make", tuple)(parts.values())
    value = object.__new__(form.kind)  # It was checked when the caller made it.
    vars(value).update(parts)  # type: ignore[arg-type]
    return value
