"""Visual fixes as a GPS receiver would give them, where the map is georeferenced."""

from __future__ import annotations

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import NavSatFix, NavSatStatus

from ros_vloc.geometry.earth import Georeference
from ros_vloc.geometry.pose import Pose
from ros_vloc.nodes.conversions import header
from ros_vloc.nodes.topics import advertise
from ros_vloc.store.records import Header


class GpsOutput:
    def __init__(self, node: Node, base_frame: str) -> None:
        self._publisher = advertise(node, NavSatFix, "~/gps", 10)
        self._base_frame = base_frame
        self._reference: Georeference | None = None

    def use(self, map_header: Header | None) -> None:
        values = map_header.georeference if map_header else ()
        self._reference = Georeference.from_values(values) if values else None

    def publish(self, stamp: int, map_from_base: Pose, covariance: np.ndarray) -> None:
        if not (reference := self._reference):
            return
        place, spread = reference.locate(map_from_base.translation, covariance[:3, :3])
        self._publisher.publish(
            NavSatFix(
                header=header(stamp, self._base_frame),
                status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
                latitude=place[0],
                longitude=place[1],
                altitude=place[2],
                position_covariance=((spread + spread.T) / 2).ravel(),
                position_covariance_type=NavSatFix.COVARIANCE_TYPE_KNOWN,
            )
        )
