<!-- Gives a running AMCL its initial pose, and a new one after a kidnapping. AMCL keeps TF. -->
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
    <param name="publish_tf" value="false"/>
    <param name="planar" value="true"/>
    <param name="max_rate" value="2.0"/>
    <remap from="odom" to="$(var odom)"/>
    <remap from="~/initial_pose" to="initialpose"/>
    <!-- Or the node would take its own word for a hint. -->
    <remap from="initialpose" to="~/hint"/>
  </node>
</launch>
