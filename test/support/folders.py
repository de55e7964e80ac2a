import cv2
import numpy as np
import yaml

from ros_vloc.sources.pose_lists import TUM_HEADER, tum_line


def calibration_text(camera):
    matrix = [camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1]
    return yaml.safe_dump(
        {
            "image_width": camera.width,
            "image_height": camera.height,
            "camera_matrix": {"rows": 3, "cols": 3, "data": [float(x) for x in matrix]},
            "distortion_model": camera.model,
            "distortion_coefficients": {"data": [float(x) for x in camera.distortion]},
        }
    )


def write_tum(folder, frames, depth_units=None):
    (folder / "rgb").mkdir(parents=True)
    (folder / "camera.yaml").write_text(calibration_text(frames[0].camera))
    times = [tum_line(frame.stamp, frame.map_from_camera).split()[0] for frame in frames]
    for time, frame in zip(times, frames, strict=True):
        cv2.imwrite(str(folder / "rgb" / f"{time}.jpg"), frame.image)
        if depth_units:
            cv2.imwrite(
                str(folder / "rgb" / f"{time}.png"),
                (frame.read_depth() * depth_units).astype(np.uint16),
            )
    (folder / "rgb.txt").write_text("".join(f"{time} rgb/{time}.jpg\n" for time in times))
    if depth_units:
        (folder / "depth.txt").write_text("".join(f"{time} rgb/{time}.png\n" for time in times))
    lines = [TUM_HEADER, *(tum_line(frame.stamp, frame.map_from_camera) for frame in frames)]
    (folder / "groundtruth.txt").write_text("\n".join(lines))
    return folder
