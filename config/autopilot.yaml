# For a drone. relocalizer.yaml lists the other parameters.
/**:
  ros__parameters:
    # The autopilot's odometry is made from these very fixes, so it cannot vouch for them.
    odom_frame: ""
    # The autopilot's own estimate is the one to navigate by.
    publish_tf: false
    # The body's frame: x forward, y left, z up. TF must hold the camera's pose in it.
    base_frame: base_link
