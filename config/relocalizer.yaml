# Every parameter, at its default. Copy this file, and pass the copy as `params:=`.
/**:
  ros__parameters:
    # The map's file.
    map: ""
    # For several cameras, their names. Each NAME has the topics NAME/image, NAME/camera_info and
    # NAME/depth, and its own camera parameters: NAME.calibration, NAME.images, NAME.mask,
    # NAME.time_offset, NAME.optical_frame and NAME.cropped.
    # cameras: [left, right]
    # Configure and activate at once, with no lifecycle manager.
    autostart: true
    # Broadcast map -> odom. Turn off if anything else does.
    publish_tf: true
    # Check a map-frame filter, such as robot_localization's: its Odometry on ~/unchecked goes on to
    # ~/filtered, and gives map -> odom, only while it agrees with what the camera saw.
    filtered: false
    # Broadcasts a second.
    tf_rate: 20.0
    # Seconds by which the broadcast is post-dated.
    transform_tolerance: 0.2
    # The most frames a second to work on; 0 for no limit.
    max_rate: 0.0
    # Rest after each fix, until ~/relocalize is called.
    on_demand: false
    # Publish each fix on fmu/in/vehicle_visual_odometry. Needs px4_msgs.
    px4: false
    # The map's x is east and its y true north, so PX4 gets NED.
    north_aligned: false
    # How keyframes are ranked for a frame. All but vlad need `vloc train`. One of: vlad, graph,
    # graph-diverse, graph-blend, asmk, composed, spatial.
    retrieval: "vlad"
    # How the map's query network polishes a cold fix. It needs `vloc train`. One of: none, query-
    # matching, query-alignment.
    refinement: "none"
    # Treat each frame alone: no tracking, and no memory.
    cold: false
    # Metres of position sigma, beyond which a fix is refused as imprecise. 0 sets the limit by the
    # distance to the scene.
    max_sigma: 0.0
    # For ground robots: estimate x, y and heading only.
    planar: false
    # Seconds of motion on odometry alone, after which the state is lost.
    max_coast_time: 10.0
    # Metres of position sigma, beyond which the state is lost. 0 ends coasting before its 95%
    # region reaches a wrong pose.
    max_coast_sigma: 0.0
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
