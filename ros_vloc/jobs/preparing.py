"""Building a camera's engines ahead of launch."""

from __future__ import annotations

from collections.abc import Sequence

from ros_vloc.features.method import load_method
from ros_vloc.features.quick import Quick
from ros_vloc.features.steering import Steering
from ros_vloc.features.views import full_scale, scaled_size
from ros_vloc.geometry.camera import Camera
from ros_vloc.relocalization.passes import load_extractors, scales_for


def prepare(
    features: str, cameras: Sequence[Camera], map_focal: float | None = None, runtime: str = "auto"
) -> str:
    """For mapping with these cameras, and for localising in their own maps or one of `map_focal`."""
    method = load_method(features, runtime)
    sizes: set[tuple[int, int]] = set()
    quick_sizes: set[tuple[int, int]] = set()
    for camera in cameras:
        focal, stride = map_focal or camera.focal * full_scale(camera), method.kind.stride
        passes = scales_for(camera, focal)
        load_extractors(method, camera, scales := (full_scale(camera), *passes))
        sizes |= {scaled_size(camera, scale, stride) for scale in scales}
        quick_sizes |= {scaled_size(camera, scale, stride) for scale in passes}
    method.prepare_matcher()
    Steering(method)
    listed = ", ".join(f"{width}x{height}" for width, height in sorted(sizes))
    report = f"{features} is ready under {method.runtime} at {listed}"
    if isinstance(method.quick, Quick):  # last, since it may take minutes
        made = [method.quick.prepare(size) for size in sorted(quick_sizes)]
        report += f", with {'its' if all(made) else 'no'} quick extractor"
    return report
