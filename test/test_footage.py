"""Videos and photos as sources."""

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from ros_vloc.errors import VlocError
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import NoPosesError, Request
from support.folders import calibration_text
from support.footage import write_photo, write_video

GUESSING = Request(guesses_lens=True)
PICTURE = dead_leaves(96, 64, 0)


@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_the_way_up_that_a_viewer_shows(orientation, tmp_path):
    file = write_photo(tmp_path / "a.JPG", PICTURE, orientation)
    (frame,) = open_source(file, GUESSING)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(file)), int)
    assert np.abs(frame.image - shown).max() <= 2


def test_photos_come_in_counting_order_with_their_focal_lengths(tmp_path):
    write_photo(tmp_path / "IMG_10.jpg", PICTURE, focal_35mm=52)
    write_photo(tmp_path / "IMG_9.jpg", PICTURE, focal_35mm=26)
    (tmp_path / "._IMG_9.jpg").write_bytes(b"\0")
    (tmp_path / "IMG_11.jpg").write_bytes(b"cut short")
    source = open_source(tmp_path, GUESSING)
    first, second = source
    assert (first.camera.fx, second.camera.fx) == pytest.approx((96 * 26 / 36, 96 * 52 / 36))
    assert first.camera_name != second.camera_name
    assert len(source.skipped) == 1 and "IMG_11" in source.skipped.lines()[0]


@pytest.mark.parametrize("degrees", [0, 90, -90, 180])
def test_a_video_is_turned_as_its_flag_says(degrees, tmp_path):
    file = write_video(tmp_path / "walk.MP4", [PICTURE] * 3, degrees)
    source = open_source(file, GUESSING)
    frames = list(source)
    assert len(source) == 3 and [f.stamp for f in frames] == [0, SECOND // 10, SECOND // 5]
    assert np.abs(frames[0].image - PICTURE.astype(int)).mean() < 4


def test_a_guessed_lens_is_never_passed_off_as_a_calibration(tmp_path):
    write_photo(tmp_path / "a.jpg", PICTURE)
    with pytest.raises(VlocError, match="--calibration"):
        open_source(tmp_path)
    with pytest.raises(NoPosesError):
        open_source(tmp_path, Request(wants_poses=True))
    camera = Camera(96, 64, 70, 71, 47, 31)
    (tmp_path / "camera.yaml").write_text(calibration_text(camera))
    assert [frame.camera.fy for frame in open_source(tmp_path)] == [71]


def test_files_that_cannot_be_read_say_why(tmp_path):
    whole = write_video(tmp_path / "walk.mp4", [PICTURE] * 3).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile walk.mp4\n")
    assert av.open(str(tmp_path / "list.mp4")).streams.video
    for name in ("cut.mp4", "list.mp4"):
        with pytest.raises(VlocError, match="not a whole video"):
            open_source(tmp_path / name, GUESSING)
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0")
    with pytest.raises(VlocError, match="export them as JPEG"):
        open_source(tmp_path, GUESSING)
