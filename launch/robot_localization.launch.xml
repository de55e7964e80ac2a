<!-- Feeds a robot_localization filter whose world frame is map. The filter keeps TF. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/relocalizer.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="odom" default="odom"/>
  <arg name="ekf_params" default="$(find-pkg-share ros_vloc)/config/ekf.yaml"/>
  <arg name="set_pose" default="ekf_map/set_pose" description="Kept apart from that of any odom-frame filter."/>

  <node pkg="ros_vloc" exec="vloc_relocalizer" output="screen">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <param name="publish_tf" value="false"/>
    <remap from="odom" to="$(var odom)"/>
    <remap from="~/initial_pose" to="$(var set_pose)"/>
  </node>
  <node pkg="robot_localization" exec="ekf_node" name="ekf_map" output="screen">
    <param from="$(var ekf_params)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="odom" to="$(var odom)"/>
    <remap from="set_pose" to="$(var set_pose)"/>
    <remap from="odometry/filtered" to="odometry/global"/>
  </node>
</launch>
