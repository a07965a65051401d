"""A columnar table as a dataclass."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from streamfuse.conventions import Array


@dataclass(frozen=True, eq=False)
class Table:
    """Every field is an array with one entry per row."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def select(self, rows: Array) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)))
