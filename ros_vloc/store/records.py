"""What a map holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ros_vloc.features.types import Features, unit
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.store.deviations import Deviations

#: The array of places that were found to have a double elsewhere in the map.
LOOKALIKES = "lookalikes"
#: How the names of the arrays that `vloc train` adds begin.
TRAINED = "trained/"


@dataclass(frozen=True)
class Header:
    features: str
    weights_hash: str
    frame: str
    #: False where nothing gave the map a scale, so that its lengths are not metres.
    scaled: bool = True
    #: Where the map is on Earth, as `Georeference.values` gives it; nothing if that is not known.
    georeference: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class Keyframe:
    recording: str
    camera_name: str
    stamp: int
    #: At the size at which the features were found.
    camera: Camera
    #: map_from_camera as the recording gave it.
    given_pose: Pose
    features: Features
    #: Metres for each keypoint; 0 for unknown.
    depths: np.ndarray
    #: A JPEG, or nothing.
    thumbnail: bytes = b""
    #: Whether the pose is settled by an earlier map, and may not be adjusted.
    anchored: bool = False
    #: None until a finished map has put its landmarks' descriptors in the keypoints' place.
    deviations: Deviations | None = None

    @cached_property
    def rays(self) -> np.ndarray:
        return self.camera.rays(self.features.pixels)

    def own_features(self) -> Features:
        """With descriptors close to those that this picture itself gave."""
        if self.deviations is None:
            return self.features
        own = unit(self.features.descriptors + self.deviations.differences())
        return replace(self.features, descriptors=own)

    def with_keypoints(self, rows: np.ndarray) -> Keyframe:
        return replace(
            self,
            features=self.features[rows],
            depths=self.depths[rows],
            deviations=self.deviations and self.deviations[rows],
        )


@dataclass(frozen=True)
class Quality:
    """How well the images and the given poses agreed. A fix's covariance starts from these."""

    pixel_sigma: float = 1.0
    #: Of the given poses about the adjusted ones, along each axis.
    position_sigma: float = 0.0
    degrees_sigma: float = 0.0
    #: How far the adjustment moved the given poses.
    median_shift: float = 0.0
    largest_shift: float = 0.0
    loops: int = 0


@dataclass(frozen=True, eq=False)
class Structure:
    """What finishing works out from the keyframes."""

    poses: list[Pose]
    points: np.ndarray
    covariances: np.ndarray
    #: For each keyframe, each keypoint's row in `points`, or -1.
    landmark_ids: list[np.ndarray]
    quality: Quality
    #: For retrieval: one row for each keyframe.
    signatures: np.ndarray
    #: The vocabulary, and whatever else was learned from the map.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    #: Sentences for whoever made the map, on where it is weak. They are not stored.
    advice: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Addition(Structure):
    """Only what is added to a map. Its landmark ids go on from that map's.

    Its arrays are the whole map's, and so are its signatures if the vocabulary is new.
    """

    #: The map's keyframes that these may share landmarks with.
    beside: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class Landmarks:
    ids: np.ndarray
    points: np.ndarray
    covariances: np.ndarray
    descriptors: np.ndarray


@dataclass(frozen=True, eq=False)
class MapKeyframe:
    """A keyframe of a finished map, with what it sees."""

    index: int
    camera: Camera
    pose: Pose
    #: The keypoints that have a landmark, in the order of `landmarks`.
    features: Features
    landmarks: Landmarks
    #: The keyframes that share most landmarks with this one, most first.
    neighbours: np.ndarray
