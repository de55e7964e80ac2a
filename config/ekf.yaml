# A robot_localization filter in the map frame: velocities from odometry, and poses from ros_vloc.
/**:
  ros__parameters:
    frequency: 30.0
    map_frame: map
    odom_frame: odom
    base_link_frame: base_link
    world_frame: map
    # Fixes are stamped at capture and come a little later; without these they would be misplaced.
    smooth_lagged_data: true
    history_length: 2.0

    odom0: odom
    odom0_config: [false, false, false, false, false, false,
                   true, true, true, true, true, true,
                   false, false, false]

    pose0: vloc_relocalizer/pose
    pose0_config: [true, true, true, true, true, true,
                   false, false, false, false, false, false,
                   false, false, false]
    pose0_differential: false
