"""The node of mapping.launch.xml, which declares the arguments.

Humble's XML cannot give one node a `sigterm_timeout`. Set for the whole launch, it would hold for
every other node too, and be lost inside a group.
"""

from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription

TOPICS = ("image", "camera_info", "depth", "pose", "odom")


def generate_launch_description():
    mapper = Node(
        package="ros_vloc",
        executable="vloc_mapper",
        exec_name="vloc_mapper",
        namespace=LaunchConfiguration("namespace"),
        output="screen",
        parameters=[
            LaunchConfiguration("params"),
            {name: LaunchConfiguration(name) for name in ("map", "use_sim_time")},
        ],
        remappings=[
            *((topic, LaunchConfiguration(topic)) for topic in TOPICS),
            ("/tf", LaunchConfiguration("tf")),
            ("/tf_static", [LaunchConfiguration("tf"), "_static"]),
            ("/diagnostics", "diagnostics"),
        ],
        # Passes on a SIGTERM to ros2 launch, which would else leave the map unfinished.
        prefix="setpriv --pdeathsig TERM",
        # Finishing a large map takes longer than the five seconds that Ctrl-C normally allows.
        sigterm_timeout="86400",
    )
    return LaunchDescription([mapper])
