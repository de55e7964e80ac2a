import av
import numpy as np
from PIL import Image


def write_photo(file, picture, orientation=1, focal_35mm=0):
    exif = Image.Exif()
    exif[0x0112] = orientation
    if focal_35mm:
        exif[0x8769] = {0xA405: focal_35mm}
    file.parent.mkdir(exist_ok=True)
    Image.fromarray(picture).save(file, quality=95, exif=exif)
    return file


def write_video(file, pictures, degrees=0):
    """As a phone does: stored on its side, with the turn to the left that a player must give it."""
    stored = [np.ascontiguousarray(np.rot90(picture, -degrees // 90)) for picture in pictures]
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "14", "preset": "veryfast"})
        stream.height, stream.width = stored[0].shape
        stream.set_display_rotation(degrees)
        for picture in stored:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
        container.mux(stream.encode())
    return file
