"""How a grid is drawn. No node takes these, so they are not among the parameters."""

from __future__ import annotations

from dataclasses import dataclass

from ros_vloc.errors import VlocError
from ros_vloc.settings import Settings, setting

MAX_RANGE_CELLS = 1000


@dataclass(frozen=True)
class GridSettings(Settings):
    sensor: str = setting(
        "auto", "What to draw from. auto takes scans if there are any.", ("auto", "depth", "scan")
    )
    scan_topic: str = setting("", "The LaserScan topic.")
    resolution: float = setting(0.05, "Metres to a cell.", least=0.005)
    max_range: float = setting(6.0, "Metres beyond which nothing is drawn.", least=0.1)
    min_height: float = setting(0.1, "With depth: metres above the floor where obstacles begin.")
    max_height: float = setting(1.5, "With depth: metres above the floor where they end.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_height <= self.min_height:
            raise VlocError("max_height must be above min_height")
        if self.max_range > MAX_RANGE_CELLS * self.resolution:
            raise VlocError(f"max_range must be at most {MAX_RANGE_CELLS} cells")
