from fractions import Fraction

import av
import numpy as np

from ros_vloc.sources.encoding import new


def encode(frames, codec, b_frames=0):
    """(index of the frame, packet) in the order of sending, with a key frame every sixth."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height = frames[0].camera.size
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 10)
    settings = f"keyint=6:min-keyint=6:scenecut=0:open-gop=0:b-adapt=0:qp=14:bframes={b_frames}"
    quiet = ":log-level=none:pools=none" if codec == "libx265" else ""
    encoder.options = {"preset": "veryfast", f"{codec[3:]}-params": settings + quiet}
    packets = []
    for index, frame in enumerate(frames):
        picture = av.VideoFrame.from_ndarray(frame.image, format="gray").reformat(format="yuv420p")
        picture.pts = index
        packets += encoder.encode(picture)
    return [(packet.pts, bytes(packet)) for packet in packets + encoder.encode(None)]


def packet_message(kind, head, codec, packet):
    data, name = np.frombuffer(packet, np.uint8), codec.replace("libx", "h")
    if kind == "CompressedVideo":
        return new("foxglove_msgs/CompressedVideo", head.stamp, head.frame_id, data, name)
    if kind == "FFMPEGPacket":
        return new("ffmpeg_image_transport_msgs/FFMPEGPacket", head, 0, 0, codec, 0, 0, False, data)
    return new("sensor_msgs/CompressedImage", head, name, data)
