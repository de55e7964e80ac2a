import tracemalloc
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.sources.calibration import looks_rectified, read_calibration
from ros_vloc.sources.encoding import header, info_message, new
from ros_vloc.sources.intrinsics import calibration_from_info
from ros_vloc.sources.open import open_source
from ros_vloc.sources.point_lists import read_point_pairs
from ros_vloc.sources.pose_lists import read_poses
from support.folders import calibration_text

ROWS = ["1305031102.175304 1.5 -0.25 3 0 0.6 0 0.8", "1305031102.5 2.5 -0.5 4 0.8 0 0 0.6"]
CLEAN = "\n".join(ROWS)
NAMES = "timestamp tx ty tz qx qy qz qw"


def reordered(order, header_line):
    return "\n".join([header_line, *(",".join(row.split()[i] for i in order) for row in ROWS)])


def fields(prefix):
    names = [f"position.{axis}" for axis in "xyz"] + [f"orientation.{axis}" for axis in "xyzw"]
    return ",".join(prefix + name for name in names)


def exported(header_line, template):
    lines = [header_line]
    for index, (time, *values) in enumerate(map(str.split, ROWS)):
        seconds, fraction = time.split(".")
        parts = {"s": seconds, "ns": fraction.ljust(9, "0"), "late": int(seconds) + 5 + index}
        lines.append(template.format(*values, pose=",".join(values), **parts))
    return "\n".join(lines)


ECHOED = """header:
  stamp:
    sec: {s}
    nanosec: {ns}
  frame_id: map
pose:
  position:
    x: {}
    y: {}
    z: {}
  orientation:
    x: {}
    y: {}
    z: {}
    w: {}
---"""
SAVED = {
    "commas": CLEAN.replace(" ", ","),
    "commas and spaces": CLEAN.replace(" ", ", "),
    "tabs": CLEAN.replace(" ", "\t"),
    "aligned": CLEAN.replace(" ", "    "),
    "semicolons and decimal commas": CLEAN.replace(" ", ";").replace(".", ","),
    "decimal commas": CLEAN.replace(".", ","),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in row.split()) for row in ROWS),
    "byte-order mark and CRLF": f"\ufeff# {NAMES}\r\n" + CLEAN.replace("\n", "\r\n"),
    "title, header and empty rows": f"Run 3, Tuesday\n\n{NAMES.upper()}\n{ROWS[0]}\n,,,,\n\n{ROWS[1]}\n".replace(
        " ", ","
    ),
    "reversed and repeated": "\n".join([ROWS[1], ROWS[0], ROWS[1]]),
    "trailing separators": "\n".join(row.replace(" ", ",") + ",," for row in ROWS),
    "w first": reordered([0, 1, 2, 3, 7, 4, 5, 6], "time,x,y,z,qw,qx,qy,qz"),
    "time last": reordered([1, 2, 3, 4, 5, 6, 7, 0], "x [m],y [m],z [m],q_x,q_y,q_z,q_w,Time (s)"),
    "an index column": "\n".join(
        ["," + NAMES, *(f"{i} {row}" for i, row in enumerate(ROWS))]
    ).replace(" ", ","),
    "nanoseconds": CLEAN.replace("1305031102.175304", "1305031102175304000").replace(
        "1305031102.5", "1.3050311025e18"
    ),
    "rows where nothing was seen": "\n".join(
        ["7" + " NaN" * 7, ROWS[0], "8 nan -nan nan 0 0 0 1", "9" + " 0" * 7, "10,,,,,,,", ROWS[1]]
    ),
    "other separators in a note": exported(
        f"s,{NAMES},note".replace(" ", ","), "1,{s}.{ns},{pose},a;b\tc"
    ),
    "millimetres and milliseconds": "t [ms],x [mm],y [mm],z [mm],qx,qy,qz,qw\n"
    "1305031102175.304,1500,-250,3000,0,0.6,0,0.8\n1305031102500,2500,-500,4000,0.8,0,0,0.6",
    "seconds and nanoseconds": exported("#sec,nsec,x,y,z,qx,qy,qz,qw", "{s},{ns},{pose}"),
    "rostopic echo -p": exported(
        f"%time,field.header.seq,field.header.stamp,field.header.frame_id,{fields('field.pose.')}",
        "{late}000000000,1,{s}{ns},map,{pose}",
    ),
    "rostopic echo -p of odometry": exported(
        "%time,field.header.seq,field.header.stamp,field.header.frame_id,field.child_frame_id,"
        f"{fields('field.pose.pose.')},field.pose.covariance0,field.twist.twist.linear.x",
        "{late}000000000,1,{s}{ns},odom,base_link,{pose},0.1,5",
    ),
    "bagpy": exported(
        f"Time,header.seq,header.stamp.secs,header.stamp.nsecs,header.frame_id,{fields('pose.')}",
        "{late}.1,1,{s},{ns},,{pose}",
    ),
    "PlotJuggler": exported(
        "__time,/p/header/stamp/nanosec,/p/header/stamp/sec,"
        + fields("/p/pose/").replace(".", "/")
        + ",/battery/voltage",
        "{late}.1,{ns},{s},{pose},\n{late}.2,,,,,,,,,,12.1",
    ),
    "ros2 topic echo --csv": exported("", "{s},{ns},map,{pose}"),
    "ros2 topic echo --csv of odometry": exported("", "{s},{ns},odom,base,{pose}" + ",0.0" * 78),
    "ros2 topic echo": exported("", ECHOED) + "\nheader:\n  stamp:\n    sec: 1305031103",
    "rostopic echo": exported("", ECHOED.replace("sec:", "secs:").replace("nanosecs", "nsecs")),
}


def poses_from(text, tmp_path):
    (tmp_path / "poses.txt").write_bytes(text.encode())
    return read_poses(tmp_path / "poses.txt")


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_pose_lists_as_people_save_them(text, tmp_path):
    poses = poses_from(text, tmp_path)
    assert poses.stamps == [1305031102_175304000, 1305031102_500000000]
    np.testing.assert_allclose(
        [pose.values() for pose in poses.poses], np.loadtxt(ROWS)[:, 1:], atol=1e-12
    )


def test_a_long_pose_list_is_sorted_and_held_as_its_numbers_alone(tmp_path):
    text = "\n".join(f"{1000 - row / 100:.2f} {row / 100} 0 0 0 0 0 1" for row in range(2000))
    tracemalloc.start()
    poses = poses_from(text, tmp_path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2000 * 300
    assert poses.at(999_495_000_000).translation[0] == pytest.approx(0.505)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("1" + " nan" * 7, "no row with a pose"),
        ("1,0,odom,base,0,0,0,0,0,0,1\n2,0,map,odom,0,0,0,0,0,0,1", "map -> odom, among"),
        (exported(f"time,{fields('a.')},{fields('b.')}", "{late},{pose},{pose}"), "several poses"),
        (CLEAN.replace("1305031102.5", "#REF!"), "line 2: '#REF!'"),
        (CLEAN.replace("2.5 ", "two ", 1), "line 2"),
        (CLEAN + "\n1305031103 1 2", "line 3: expected at least"),
        (CLEAN.replace("0.8", "8"), "unit length"),
        ("1 0 0 0 1 0 0 0 1 0 0 0", "found 12 values"),
        ("\n".join("1.30503E+09" + row[row.index(" ") :] for row in ROWS), "rounded"),
    ],
)
def test_a_bad_pose_list_names_its_fault(text, cause, tmp_path):
    with pytest.raises(VlocError, match=cause):
        poses_from(text, tmp_path)


def test_rostopic_stamps_are_nanoseconds_even_in_simulated_time(tmp_path):
    text = SAVED["rostopic echo -p"].replace("1305031102", "12")
    assert poses_from(text, tmp_path).stamps == [12_175304000, 12_500000000]


@pytest.mark.parametrize(
    ("name", "case"),
    [("castle-nan-row.txt", "castle/map"), ("desk-video-rostopic.csv", "desk/video")],
)
def test_the_shared_pose_lists_give_their_cases_poses(data, name, case):
    poses, truth = read_poses(data / "inputs" / name), read_poses(data / case / "groundtruth.txt")
    assert poses.stamps == truth.stamps
    np.testing.assert_allclose(*([pose.values() for pose in x.poses] for x in (poses, truth)))


CAMERA = Camera(848, 800, 284.5, 285.5, 424.4, 393.7, "equidistant", (0.0008, 0.031, -0.03, 1e-5))
KALIBR = """%YAML:1.0
cam0:
  intrinsics: [1, 1, 1, 1]
  resolution: [10, 10]
  rostopic: /other
cam1:
  camera_model: pinhole
  intrinsics: [284.5, 285.5, 424.4, 393.7]
  distortion_model: Equidistant
  distortion_coeffs: [0.0008, 0.031, -0.03, 1e-5]
  resolution: [848, 800]
  rostopic: /left/image_raw
"""


@pytest.mark.parametrize(
    "text",
    [
        calibration_text(CAMERA),
        "\ufeff" + calibration_text(CAMERA).upper().replace("\n", "\r\n"),
        KALIBR,
    ],
)
def test_ros_and_kalibr_files(text, tmp_path):
    (tmp_path / "camera.yaml").write_bytes(text.encode())
    assert read_calibration(tmp_path / "camera.yaml", "/left/image_raw/compressed").raw == CAMERA


def test_a_chain_with_no_camera_for_the_topic_is_refused(tmp_path):
    (tmp_path / "chain.yaml").write_text(KALIBR)
    with pytest.raises(VlocError, match="none of its 2 cameras"):
        read_calibration(tmp_path / "chain.yaml", "/right")


def test_camera_info_applies_roi_then_binning():
    info = info_message(header(1, "camera"), Camera(1280, 960, 1000, 1000, 640, 480))
    info = replace(
        info,
        binning_x=2,
        binning_y=2,
        roi=new("sensor_msgs/RegionOfInterest", 100, 40, 800, 1000, False),
    )
    assert calibration_from_info(info).raw == Camera(500, 400, 500, 500, 270, 220)


def test_camera_info_is_parsed_again_only_when_its_numbers_change():
    camera = Camera(640, 480, 500, 500, 320, 240)
    first, second, zoomed = (
        calibration_from_info(info_message(header(stamp, "camera"), lens))
        for stamp, lens in enumerate((camera, camera, replace(camera, fx=600)))
    )
    assert first is second and zoomed.raw.fx == 600


def test_rectified_images_use_the_projection_and_the_rectification():
    info = info_message(
        header(1, "camera"), Camera(640, 480, 500, 500, 320, 240, distortion=(-0.3, 0.1, 0, 0, 0))
    )
    turn = np.array([[0.995004, 0, 0.099833], [0, 1, 0], [-0.099833, 0, 0.995004]])
    info = replace(
        info, r=turn.ravel(), p=np.array([400.0, 0, 300, -48, 0, 400, 250, 0, 0, 0, 1, 0])
    )
    calibration = calibration_from_info(info)
    # The optical axis, turned a tenth of a radian into the rectified frame.
    np.testing.assert_allclose(
        calibration.camera(True).rays([[300 + 400 * np.tan(0.1), 250]]), [[0, 0]], atol=1e-5
    )
    assert calibration.baseline == pytest.approx(0.12)
    assert calibration.camera(False).distortion[0] == -0.3
    assert [
        *map(looks_rectified, ("/left/image_rect_color", "/zed/rect/image", "/direct/image_raw"))
    ] == [True, True, False]


@pytest.mark.parametrize("read", [read_poses, read_calibration])
def test_fuzzed_files_are_read_or_refused_plainly(read, tmp_path):
    rng, accepted = np.random.default_rng(0), 0
    seeds = (
        [*SAVED.values()]
        if read is read_poses
        else [calibration_text(CAMERA), KALIBR.replace("cam0", "x")]
    )
    pieces = [*'0123456789 ,;.-e\t\n\r"#:[]{}&*!\0é', "1e999", "nan", "null", "[[1], 2]"]
    for _ in range(1200):
        text = list(seeds[rng.integers(len(seeds))])
        for _ in range(rng.integers(1, 4)):
            start = rng.integers(len(text))
            text[start : start + rng.integers(4)] = pieces[rng.integers(len(pieces))]
        (tmp_path / "file").write_bytes("".join(text).encode())
        with suppress(VlocError):
            read(tmp_path / "file")
            accepted += 1
    assert 50 < accepted < 1100


@pytest.mark.parametrize(
    "row", ["1.5 rgb/a b.png", "1,5;rgb\\a b.png;a note;more", "rgb/a b.png\t1.5"]
)
def test_picture_lists_as_people_save_them(row, tmp_path):
    (tmp_path / "rgb").mkdir()
    cv2.imwrite(str(tmp_path / "rgb" / "a b.png"), np.zeros((800, 848), np.uint8))
    (tmp_path / "camera.yaml").write_text(calibration_text(CAMERA))
    (tmp_path / "rgb.txt").write_text(f"My pictures\ntime file\n{row}\n")
    assert [frame.stamp for frame in open_source(tmp_path)] == [1_500_000_000]


def test_surveyed_points_may_have_labels_but_no_other_order(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("Survey\nid;Map X;Map Y;Map Z;x;y;z;note\n7;1,5;2;3;4;5;6;door\n")
    assert np.ravel(read_point_pairs(path)).tolist() == [1.5, 2, 3, 4, 5, 6]
    for names in ("Z,Y,X,z,y,x", "new_x,new_y,new_z,map_x,map_y,map_z"):
        path.write_text(f"{names}\n1,2,3,4,5,6\n")
        with pytest.raises(VlocError, match="must be in the order"):
            read_point_pairs(path)
