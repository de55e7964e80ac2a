"""The parts that `vloc train` adds to a map: plain arrays, named trained/PART/NAME."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.store.reader import Map
from ros_vloc.store.records import TRAINED

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Spec:
    """An array's type and shape. A word stands for a size that is the same throughout a part;
    "keyframes", "landmarks" and "length", a descriptor's, are the map's."""

    dtype: str
    shape: tuple[int | str, ...]
    #: For an array of indices, the size that they lie below.
    below: str = ""


@dataclass(frozen=True)
class Part:
    name: str
    specs: Mapping[str, Spec]

    def stored(self, arrays: Arrays) -> Arrays:
        return {
            self._key(name): arrays[name].astype(spec.dtype) for name, spec in self.specs.items()
        }

    def read(self, map_: Map) -> Arrays:
        """Floats come back as float32."""
        if self.name not in trained_parts(map_):
            raise VlocError(
                f"{map_.path} lacks the trained part {self.name!r}; run `vloc train {map_.path}`"
            )
        arrays = {name: map_.arrays.get(self._key(name), np.empty(0, bool)) for name in self.specs}
        if not self._fits(map_, arrays):
            raise VlocError(
                f"the part {self.name!r} of {map_.path} is damaged; run `vloc train` again"
            )
        return {
            name: a.astype(np.float32) if a.dtype.kind == "f" else a for name, a in arrays.items()
        }

    def size_in(self, map_: Map) -> int:
        """In bytes."""
        return sum(map_.arrays[self._key(name)].nbytes for name in self.specs)

    def _key(self, name: str) -> str:
        return f"{TRAINED}{self.name}/{name}"

    def _fits(self, map_: Map, arrays: Arrays) -> bool:
        sizes: dict[int | str, int] = {
            "keyframes": len(map_),
            "landmarks": map_.landmark_count,
            "length": map_.kind.descriptor_length,
        }
        for name, spec in self.specs.items():
            array = arrays[name]
            if array.dtype != spec.dtype or array.ndim != len(spec.shape) or not array.size:
                return False
            for expected, size in zip(spec.shape, array.shape, strict=True):
                if size != sizes.setdefault(
                    expected, size if isinstance(expected, str) else expected
                ):
                    return False
        return all(
            0 <= arrays[name].min() <= arrays[name].max() < sizes[spec.below]
            for name, spec in self.specs.items()
            if spec.below
        )


def trained_parts(map_: Map) -> list[str]:
    return sorted({name.split("/")[1] for name in map_.arrays if name.startswith(TRAINED)})
