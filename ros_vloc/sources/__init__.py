"""ROS messages, bags and dataset folders, turned into frames."""
