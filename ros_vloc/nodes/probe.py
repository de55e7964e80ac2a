"""Listens as the relocaliser would, for `vloc doctor --live`. It publishes nothing."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor

from ros_vloc.errors import VlocError
from ros_vloc.jobs.doctor import Finding
from ros_vloc.nodes.inputs import Inputs
from ros_vloc.nodes.run import find_log_folder
from ros_vloc.sources.camera_input import CameraInput
from ros_vloc.sources.messages import without_transport
from ros_vloc.sources.source import Faults, Request
from ros_vloc.sources.video import VIDEO_TYPES

LISTEN_SECONDS = 4.0
#: How long it listens while a camera publishes, but nothing usable has come.
PATIENT_SECONDS = 12.0


def check_live(request: Request, sim_time: bool) -> Iterator[Finding]:
    image = request.image_topics[0] if request.image_topics else "image"
    info = request.info_topic or "/".join(
        [*without_transport(image).split("/")[:-1], "camera_info"]
    )
    context = rclpy.Context()
    usable: list[bool] = []

    def on_image(camera: CameraInput, message: Any) -> None:
        try:
            if arrival := inputs.synchroniser.admit(camera, message):
                usable.append(
                    inputs.synchroniser.assemble(arrival, patient=False)().odom_from_base
                    is not None
                )
                if len(usable) == 1:  # until now, the other topics were still being found
                    inputs.synchroniser.faults = Faults()
        except VlocError as error:
            inputs.synchroniser.faults.add(error)

    arguments = [
        "--ros-args",
        "-r",
        f"image:={image}",
        "-r",
        f"camera_info:={info}",
        "-p",
        f"use_sim_time:={sim_time}",
    ]
    find_log_folder()
    rclpy.init(args=arguments, context=context)
    with ExitStack() as cleanup:
        cleanup.callback(rclpy.try_shutdown, context=context)
        node = rclpy.create_node("vloc_doctor", context=context)
        cleanup.callback(node.destroy_node)  # or its subscriptions would outlive the context
        inputs, executor = (
            Inputs(node, {"": request.camera}, request.frames, on_image),
            SingleThreadedExecutor(context=context),
        )
        executor.add_node(node)
        start = time.monotonic()
        while (listened := time.monotonic() - start) < LISTEN_SECONDS or (
            not usable and listened < PATIENT_SECONDS and node.count_publishers(image)
        ):
            executor.spin_once(timeout_sec=0.1)
        yield from (Finding("FAULT", problem) for problem in inputs.problems())
        if usable:
            yield Finding("ok", f"{len(usable)} usable images in {listened:.0f} s")
            link = f"{request.frames.odom_frame} -> {request.frames.base_frame}"
            if not any(usable):
                yield Finding(
                    "note",
                    f"no transform {link} at the images' stamps; check its clock, or do without odometry",
                )
        else:
            topics = [
                name
                for name, kinds in node.get_topic_names_and_types()
                if ("Image" in kinds[0] or kinds[0] in VIDEO_TYPES) and node.count_publishers(name)
            ]
            yield Finding(
                "FAULT",
                f"no usable image; choose with --image: {', '.join(topics) or 'no image topic exists'}",
            )
