<!-- Sends each fix to PX4 through its uXRCE-DDS bridge. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="namespace" default="" description="The robot's own, if several share a domain."/>
  <arg name="tf" default="tf" description="In the namespace, as Nav2 has it; /tf for a tree that all robots share."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/autopilot.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="north_aligned" default="false" description="The map's x is east and its y true north."/>

  <!-- setpriv passes on a SIGTERM to ros2 launch, which would else leave the node running. -->
  <node pkg="ros_vloc" exec="vloc_relocalizer" namespace="$(var namespace)" output="screen"
        exec_name="vloc_relocalizer" launch-prefix="setpriv --pdeathsig TERM">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <param name="px4" value="true"/>
    <param name="north_aligned" value="$(var north_aligned)"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
</launch>
