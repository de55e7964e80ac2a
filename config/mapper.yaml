# Every parameter, at its default. Copy this file, and pass the copy as `params:=`.
/**:
  ros__parameters:
    # The map's file.
    map: ""
    # For several cameras, their names. Each NAME has the topics NAME/image, NAME/camera_info and
    # NAME/depth, and its own camera parameters: NAME.calibration, NAME.images, NAME.mask,
    # NAME.time_offset, NAME.optical_frame and NAME.cropped.
    # cameras: [left, right]
    # Where the poses come from: TF, the topic `pose` or the topic `odom`. One of: tf, pose, odom.
    pose_source: "tf"
    # Add to the existing map, placing frames by localising in it.
    extend: false
    # superpoint (with SuperGlue; non-commercial), aliked (with LightGlue) or sift (no weights). One
    # of: superpoint, aliked, sift.
    features: "superpoint"
    # Use depth images where there are some.
    depth: true
    # Store a small picture with each keyframe, for reports.
    thumbnails: true
    # Replace an existing map.
    overwrite: false
    # The fixed frame that poses are given in.
    map_frame: "map"
    # The robot's odometry frame; empty if it has none.
    odom_frame: "odom"
    # The robot's own frame; a pose topic describes this one.
    base_frame: "base_link"
    # A ROS or Kalibr calibration file, used in CameraInfo's place.
    calibration: ""
    # Whether the images are raw or rectified. auto takes a topic named *rect* for rectified. One
    # of: auto, raw, rectified.
    images: "auto"
    # A picture that is black where the camera sees the robot itself.
    mask: ""
    # Seconds to add to the images' stamps.
    time_offset: 0.0
    # The camera's optical frame in TF (z forward, y down), if the images' frame_id names another or
    # none.
    optical_frame: ""
    # The images are an off-centre crop, so a principal point far from their centre is no mistake.
    cropped: false
    # What runs the networks. auto takes the fastest that works here. One of: auto, tensorrt, cuda,
    # cpu.
    runtime: "auto"
