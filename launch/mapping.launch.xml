<!-- Records a map. Ctrl-C, or the service /vloc_mapper/save, finishes it. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/mapper.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="depth" default="depth"/>
  <arg name="pose" default="pose"/>
  <arg name="odom" default="odom"/>

  <!-- Finishing a large map takes longer than the five seconds that Ctrl-C normally allows. -->
  <let name="sigterm_timeout" value="86400"/>
  <node pkg="ros_vloc" exec="vloc_mapper" output="screen">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <remap from="depth" to="$(var depth)"/>
    <remap from="pose" to="$(var pose)"/>
    <remap from="odom" to="$(var odom)"/>
  </node>
</launch>
