"""Calibrations as each tool saves them, and the lenses that they describe."""

import json
import tarfile
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest

from ros_vloc import Localizer, Map
from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera, homogeneous
from ros_vloc.settings import CameraSettings
from ros_vloc.sources.calibration import read_calibration
from ros_vloc.sources.colmap import colmap_camera
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request
from ros_vloc.store.schema import unpack_camera
from support import assert_close
from support.folders import calibration_text, write_tum
from tools.cases import map_frames

D = (-0.28, 0.07, 0.001, 0.002)
PINHOLE = Camera(752, 480, 458, 457, 367, 248, "plumb_bob", D)
FISHEYE = replace(PINHOLE, model="equidistant", distortion=(0.01, 0.02, -0.003, 0.001))
PRISM = (*D, 0.01, 0.02, 0.01, 0.003, 0.002, -0.001, 0.003, 0.001)
LENSES = {
    "thin prism": replace(PINHOLE, model="rational_polynomial", distortion=PRISM),
    "tilted": replace(PINHOLE, model="rational_polynomial", distortion=(*PRISM, 0.02, -0.03)),
    "unified": Camera(752, 480, 830, 828, 367, 248, "unified", (1.7, -0.1, 0.05, 1e-4, 2e-4)),
    "double sphere": Camera(752, 480, 250, 249, 367, 248, "double_sphere", (-0.2, 0.59)),
    "extended unified": Camera(752, 480, 300, 299, 367, 248, "extended_unified", (0.62, 1.05)),
    "fov": Camera(752, 480, 350, 349, 367, 248, "fov", (0.93,)),
}
K = "458, 0, 367, 0, 457, 248, 0, 0, 1"


def ost(distortion, name="narrow_stereo", fx=458):
    return (
        f"# oST version 5.0 parameters\n\n[image]\n\nwidth\n752\n\nheight\n480\n\n[{name}]\n\n"
        f"camera matrix\n{fx} 0 367\n0 457 248\n0 0 1\n\ndistortion\n{' '.join(map(str, distortion))}\n\n"
        "rectification\n1 0 0\n0 1 0\n0 0 1\n\nprojection\n400 0 367 0\n0 400 248 0\n0 0 1 0\n"
    )


def numbers(prefix, names, values):
    return "".join(f"{prefix}{n}: {v}\n" for n, v in zip(names.split(), values, strict=True))


def slam(prefix, names="k1 k2 p1 p2", camera=PINHOLE):
    values = (camera.fx, camera.fy, camera.cx, camera.cy, *camera.distortion)
    return numbers(prefix, f"fx fy cx cy {names}", values)


def kalibr(model, own, camera, distortion="none", coefficients=(), name="cam0", topic="/a/image"):
    return (
        f"{name}:\n  camera_model: {model}\n  resolution: [752, 480]\n  rostopic: {topic}\n"
        f"  intrinsics: {[*own, camera.fx, camera.fy, camera.cx, camera.cy]}\n"
        f"  distortion_model: {distortion}\n  distortion_coeffs: {list(coefficients)}\n"
    )


def opencv(extension, camera, **more):
    storage = cv2.FileStorage(extension, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    matrix = np.reshape(json.loads(f"[{K}]"), (3, 3)).astype(float)
    content = {"image_width": 752, "image_height": 480, "camera_matrix": matrix, **more}
    for key, value in (content | {"distortion_coefficients": np.c_[[camera.distortion]]}).items():
        storage.write(key, value)
    return storage.releaseAndGetString()


SIZE = "Camera.width: 752\nCamera.height: 480\n"
VINS = "%YAML:1.0\n---\nimage_width: 752\nimage_height: 480\nmodel_type: "
ECHO = (
    'header:\n  frame_id: a\nheight: 480\nwidth: 752\ndistortion_model: "plumb_bob"\n'
    f"D: {list(D)}\nK: [{K}]\nR: []\nP: []\nbinning_x: 0\nbinning_y: 0\n"
    "roi:\n  x_offset: 0\n  y_offset: 0\n  height: 0\n  width: 0\n---\n"
)
BASALT = {"fx": 250, "fy": 249, "cx": 367, "cy": 248, "xi": -0.2, "alpha": 0.59}
SAVED = {
    "ost": (ost((*D, 0)), PINHOLE),
    "ost of a fisheye": (ost(FISHEYE.distortion), FISHEYE),
    "echo, long and cut short": (f"WARNING: topic not yet published\n{ECHO * 9000}head", PINHOLE),
    "OpenCV's YAML": (opencv(".yml", LENSES["thin prism"]), LENSES["thin prism"]),
    "OpenCV's XML": (opencv(".xml", LENSES["tilted"]), LENSES["tilted"]),
    "OpenCV's JSON": (opencv(".json", FISHEYE, fisheye_model=1), FISHEYE),
    "ORB-SLAM2": (f"%YAML:1.0\n{slam('Camera.')}{SIZE}Viewer.PointSize:2\nA.b: 1", PINHOLE),
    "ORB-SLAM3's fisheye": (
        f'Camera.type: "KannalaBrandt8"\n{slam("Camera1.", "k1 k2 k3 k4", FISHEYE)}{SIZE}',
        FISHEYE,
    ),
    "stella_vslam": (
        f"Camera:\n  model: perspective\n  cols: 752\n  rows: 480\n{slam('  ')}Feature:\n  a: 1",
        PINHOLE,
    ),
    "VINS's fisheye": (
        f"{VINS}KANNALA_BRANDT\nprojection_parameters:\n"
        + numbers("   ", "k2 k3 k4 k5 mu mv u0 v0", (*FISHEYE.distortion, 458, 457, 367, 248)),
        FISHEYE,
    ),
    "VINS's unified": (
        f"{VINS}MEI\nmirror_parameters:\n   xi: 1.7\ndistortion_parameters:\n"
        + numbers("   ", "k1 k2 p1 p2", LENSES["unified"].distortion[1:])
        + "projection_parameters:\n"
        + numbers("   ", "gamma1 gamma2 u0 v0", (830, 828, 367, 248)),
        LENSES["unified"],
    ),
    "SVO": (
        "cam_model: Pinhole\ncam_width: 752\ncam_height: 480\n" + slam("cam_", "d0 d1 d2 d3"),
        PINHOLE,
    ),
    "Basalt": (
        json.dumps(
            {
                "value0": {
                    "intrinsics": [{"camera_type": "ds", "intrinsics": BASALT}],
                    "resolution": [[752, 480]],
                }
            }
        ),
        LENSES["double sphere"],
    ),
    "Kalibr's omni": (
        kalibr("omni", [1.7], LENSES["unified"], "radtan", LENSES["unified"].distortion[1:]),
        LENSES["unified"],
    ),
    "Kalibr's ds": (kalibr("ds", [-0.2, 0.59], LENSES["double sphere"]), LENSES["double sphere"]),
    "Kalibr's eucm": (
        kalibr("eucm", [0.62, 1.05], LENSES["extended unified"]),
        LENSES["extended unified"],
    ),
    "Kalibr's fov": (kalibr("pinhole", [], LENSES["fov"], "fov", [0.93]), LENSES["fov"]),
}
RAYS = np.random.default_rng(0).uniform(-0.7, 0.7, (200, 2)) * (1, 0.6)


@pytest.fixture
def read(tmp_path):
    def read(text, topic=""):
        (tmp_path / "file").write_text(text)
        return read_calibration(tmp_path / "file", topic)

    return read


@pytest.mark.parametrize(("text", "expected"), SAVED.values(), ids=SAVED)
def test_each_tools_file_gives_its_lens(read, text, expected):
    camera = read(text).camera(rectified=False)
    assert camera.size == expected.size
    np.testing.assert_allclose(camera.pixels(RAYS), expected.pixels(RAYS), atol=1e-9)


def test_the_calibrators_archive_is_read_as_it_is(tmp_path):
    (tmp_path / "ost.txt").write_text(ost((*D, 0)))
    with tarfile.open(tmp_path / "calibrationdata.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "ost.txt", "ost.txt")
    assert read_calibration(tmp_path / "calibrationdata.tar.gz").camera(True).fx == 400


@pytest.mark.parametrize(
    "name", ["14-coefficients.yaml", "orb-slam.yaml", "ost.txt", "topic-echo.yaml"]
)
def test_the_shared_calibrations_give_their_cases_camera(data, name):
    camera = read_calibration(data / "inputs" / f"castle-{name}").raw
    truth = read_calibration(data / "castle" / "map" / "camera.yaml").raw
    tilt = 0.3 if "14" in name else 1e-5  # that file's sensor is tilted by half a milliradian
    assert camera.size == truth.size
    np.testing.assert_allclose(camera.pixels(RAYS * 0.7), truth.pixels(RAYS * 0.7), atol=tilt)


def projected(camera, points):
    """From the papers' formulas for points in space, or by OpenCV."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1.0]])
    (x, y, z), length, d = points.T, np.linalg.norm(points, axis=1), camera.distortion
    if camera.model == "unified":
        z, d = z + d[0] * length, d[1:]
    elif camera.model == "double_sphere":
        shifted = d[0] * length + z
        z, d = d[1] * np.sqrt(x**2 + y**2 + shifted**2) + (1 - d[1]) * shifted, [0] * 4
    elif camera.model == "extended_unified":
        z, d = d[0] * np.sqrt(d[1] * (x**2 + y**2) + z**2) + (1 - d[0]) * z, [0] * 4
    elif camera.model == "fov":
        radius = np.hypot(x, y)
        z, d = radius * d[0] / np.arctan2(2 * radius * np.tan(d[0] / 2), z), [0] * 4
    still = np.zeros(3)
    return cv2.projectPoints(np.c_[x, y, z], still, still, matrix, np.array(d, float))[0][:, 0]


@pytest.mark.parametrize("camera", LENSES.values(), ids=LENSES)
def test_a_lens_projects_as_defined_and_back_and_survives_a_map(camera):
    pixels = np.random.default_rng(0).uniform((1, 1), (750, 478), (500, 2))
    rays = camera.rays(pixels)
    held = np.isfinite(rays[:, 0])
    assert held.mean() > 0.9 and camera.sees(rays[held]).mean() > 0.99
    assert not camera.sees(np.array([[0.0, 50], [1e6, 1e6]])).any()
    np.testing.assert_allclose(
        projected(camera, 3 * homogeneous(rays[held])), pixels[held], atol=0.1
    )
    np.testing.assert_allclose(camera.pixels(rays[held]), pixels[held], atol=0.1)
    assert camera.rays([[camera.cx + 1, camera.cy]])[0, 0] * camera.focal == pytest.approx(
        1, abs=0.01
    )
    assert unpack_camera(json.dumps(asdict(camera))) == camera


@pytest.mark.parametrize("name", ["unified", "double sphere", "extended unified", "fov"])
def test_a_wide_lens_has_coarse_outer_pixels_and_a_likeness_in_colmap(name):
    camera = LENSES[name]
    ray, across, down = camera.rays([[650, 350], [651, 350], [650, 351]])
    side = np.sqrt(np.linalg.det([across - ray, down - ray]))
    assert camera.pixel_sizes(ray[None])[0] == pytest.approx(side, rel=0.02)
    kind, _, _, fx, fy, cx, cy, *d = colmap_camera(camera).split()
    model = {"OPENCV_FISHEYE": "equidistant", "FOV": "fov"}[kind]
    written = Camera(752, 480, *map(float, (fx, fy, cx, cy)), model, tuple(map(float, d)))
    np.testing.assert_allclose(written.pixels(RAYS) - 0.5, camera.pixels(RAYS), atol=0.3)


def test_a_double_sphere_camera_maps_and_a_pinhole_one_localises(room, small_lap, tmp_path):
    lens = Camera(400, 300, 230, 230, 199.5, 149.5, "double_sphere", (-0.2, 0.59))
    wide = Camera(640, 480, 300, 300, 319.5, 239.5)
    grid = np.mgrid[:300, :400][::-1].reshape(2, -1).T
    lookup = wide.pixels(lens.rays(grid)).reshape(300, 400, 2).astype(np.float32)
    frames = [
        replace(
            frame,
            camera=lens,
            image=cv2.remap(
                room.render(wide, frame.map_from_camera)[0], lookup, None, cv2.INTER_LINEAR
            ),
        )
        for frame in small_lap[:6]
    ]
    path = map_frames(frames, tmp_path / "map.db", "sift", depth=False)
    with Map(path) as map_:
        assert map_[0].camera == lens
        fix = Localizer(map_).cold(small_lap[3])
    assert_close(fix.map_from_camera, small_lap[3].map_from_camera, 0.05, 1)


def test_a_lens_that_colmap_cannot_imitate_is_not_exported():
    with pytest.raises(VlocError, match="pixels off"):
        colmap_camera(LENSES["tilted"])


def chain(first, second):
    return "".join(
        kalibr("pinhole", [], replace(PINHOLE, fx=fx), "radtan", D, f"cam{index}", topic)
        for index, (fx, topic) in enumerate([(458, first), (460, second)])
    )


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        (
            chain("/infra1/image_rect_raw", "/infra2/image_rect_raw"),
            "/infra2/image_rect_raw/ffmpeg",
        ),
        (chain("/left/image", "/right/image"), "cam1"),
        (chain("/cam1/image_raw", "/cam0/image_raw"), "cam0"),
        (ost((*D, 0), "stereo/left") + ost((*D, 0), "stereo/right", 460), "/right/image_raw"),
        (
            SIZE + slam("Camera1.") + slam("Camera2.", camera=replace(PINHOLE, fx=460)),
            "/cam1/image",
        ),
    ],
)
def test_the_second_of_two_cameras_is_found(read, text, topic):
    camera = read(text, topic).camera("rect" in topic)
    assert camera.fx == 460 and camera.distortion[:4] == D


def test_a_chain_of_raw_images_does_not_describe_rectified_ones(read):
    with pytest.raises(VlocError, match="no projection matrix"):
        read(kalibr("pinhole", [], PINHOLE, "radtan", D), "/a/image_rect").camera(True)


def test_a_file_with_no_size_takes_the_images(small_lap, small_bag, tmp_path):
    camera = replace(small_lap[0].camera, distortion=(0.0,) * 4)
    (tmp_path / "slam.yaml").write_text(slam("Camera.", camera=camera))
    request = Request(camera=CameraSettings(str(tmp_path / "slam.yaml")))
    for path in (small_bag, write_tum(tmp_path / "folder", small_lap[:1])):
        found = next(iter(open_source(path, request))).camera
        assert replace(found, distortion=()) == small_lap[0].camera


def test_a_folder_takes_a_chains_first_camera_or_the_one_named(small_lap, tmp_path):
    folder = write_tum(tmp_path / "folder", small_lap[:1])
    text = chain("/a", "/b").replace("752, 480", "400, 300").replace("367, 248", "200, 150")
    (tmp_path / "chain.yaml").write_text(text)
    settings = CameraSettings(str(tmp_path / "chain.yaml"))
    for names, fx in (((), 458), (("cam1",), 460)):
        assert next(iter(open_source(folder, Request(names, camera=settings)))).camera.fx == fx


@pytest.mark.parametrize(
    ("meant", "size"),
    [
        ((320, 240), (640, 480)),
        ((1280, 960), (640, 480)),
        ((640, 480), (1280, 720)),
        ((1280, 720), (1920, 1080)),
        ((848, 480), (640, 480)),
        ((640, 360), (640, 480)),
        ((640, 480), (480, 640)),
    ],
)
def test_a_matrix_for_another_resolution_is_refused_unless_it_is_a_crop(read, meant, size):
    camera = Camera(*size, 500, 500, meant[0] * 0.495, meant[1] * 0.505)
    calibration = read(calibration_text(camera))
    with pytest.raises(VlocError, match=f"not of {size[0]}x{size[1]}"):
        calibration.camera(False)
    assert calibration.camera(False, cropped=True) == camera
    assert read(calibration_text(replace(camera, cx=size[0] * 0.57, cy=size[1] * 0.43))).camera(
        False
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 200_000, "nested"),
        ("- " * 100_000, "nested"),
        ("<a>" * 5000 + "</a>" * 5000, "nested"),
        ("a: " + "[" * 900_000, "over the limit"),
        (slam("Camera."), "add image_width and image_height"),
        (ECHO.replace(K, "458, 0, 0, 0, 457, 0, 367, 248, 1"), "transposed"),
        (kalibr("ds", [0.1, 7], PINHOLE), "alpha from 0 to 1"),
        (f"Camera.model: equirectangular\n{SIZE}{slam('Camera.')}", "not supported"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_calibration_names_its_fault(read, text, cause):
    with pytest.raises(VlocError, match=cause):
        read(text)
