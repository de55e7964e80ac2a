"""The ROS 2 nodes: topics, parameters and threads. The only importer of rclpy."""
