"""Placing a new map on Earth by the GPS of the recording that made it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.jobs.fitting import fixes_in_photos
from ros_vloc.sources.bag import BagSource
from ros_vloc.sources.gps import GpsFix, fixes_in_bag
from ros_vloc.sources.photos import PhotoSource
from ros_vloc.sources.sensors import SensorBag
from ros_vloc.sources.source import Source
from ros_vloc.store.reader import Map
from ros_vloc.store.writer import MapWriter
from ros_vloc.world.georeferencing import fit_gps, track_of
from ros_vloc.world.moving import moved_header, transformed
from ros_vloc.world.survey import Terms


def georeference_built(path: Path, source: Source, keep_frame: bool) -> str:
    """Say how it went, if there is GPS. A fit that is refused leaves the map as it is."""
    try:
        if not (fixes := _fixes(source)):
            return ""
        with MapWriter(path) as writer, Map(path) as map_:
            # A bag's antenna is placed from its first camera. Each photo has a fix of its own.
            first = source.image_topics[0] if isinstance(source, BagSource) else None
            poses = {
                keyframe.stamp: map_.pose(index)
                for index, keyframe in enumerate(map_)
                if first in (None, keyframe.camera_name)
            }
            placement = fit_gps(map_, track_of(poses, fixes), Terms())
            change, reference = placement.new_from_old, placement.georeference
            assert reference
            if not keep_frame:
                writer.finish(moved_header(map_.header, placement, ""), *transformed(map_, change))
                gave = "" if map_.header.scaled else ", which gave it a scale and its up"
                return f"\nIt was then fitted to the GPS{gave}: {placement.report}"
            reference = replace(reference, earth_from_map=reference.earth_from_map @ change.move)
            writer.copy(map_, {}, replace(map_.header, georeference=reference.values()))
            return f"\nIt is georeferenced, and keeps its frame: {placement.report.splitlines()[0]}"
    except VlocError as error:
        return f"\nIt is not georeferenced (see `vloc transform --gps`): {error}"


def _fixes(source: Source) -> list[GpsFix]:
    if isinstance(source, PhotoSource):
        return fixes_in_photos(source)
    if isinstance(source, BagSource):
        # Finding the poses again would read much of the bag again.
        bag = SensorBag(source.path, replace(source.request, wants_poses=False, wants_depth=False))
        if bag.has("NavSatFix"):
            return list(fixes_in_bag(bag, bag.topic("NavSatFix", "--gps-topic", "")))
    return []
