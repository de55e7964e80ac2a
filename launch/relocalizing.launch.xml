<!-- Publishes the robot's pose in a map, and map -> odom. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/relocalizer.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="odom" default="odom"/>

  <node pkg="ros_vloc" exec="vloc_relocalizer" output="screen">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <remap from="odom" to="$(var odom)"/>
  </node>
</launch>
