"""The localiser that users make: the core, with the methods that the settings name."""

from __future__ import annotations

from ros_vloc.expect import expect, or_default
from ros_vloc.features.method import Method, load_method
from ros_vloc.research.choice import load_hooks
from ros_vloc.settings import LocalizationSettings, MethodSettings
from ros_vloc.store.reader import Map
from ros_vloc.tracking.follower import Follower


class Localizer(Follower):
    def __init__(
        self, place: Map, runtime: str | Method = "auto", settings: MethodSettings | None = None
    ) -> None:
        """`runtime` is a runtime's name, or the map's method if that is already loaded."""
        expect("place", place, Map)
        expect("runtime", runtime, str, Method)
        settings = or_default("settings", settings, MethodSettings)
        method = load_method(place.kind.name, runtime) if isinstance(runtime, str) else runtime
        super().__init__(place, method, load_hooks(settings, place, method))
        if isinstance(settings, LocalizationSettings):
            self.relocalizer.max_sigma = settings.max_sigma
