"""The other libraries. Each module's ``contenders(row, arrays, options)`` yields those that take a row.

A contender is a name and a function that builds its graph and returns the call to time.
"""

from collections.abc import Callable
from typing import TypeAlias

from benchmarks.race import Call

Contender: TypeAlias = tuple[str, Callable[[], Call]]
