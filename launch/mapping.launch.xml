<!-- Records a map. Ctrl-C, or the service /vloc_mapper/save, finishes it. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="namespace" default="" description="The robot's own, if several share a domain."/>
  <arg name="tf" default="tf" description="In the namespace, as Nav2 has it; /tf for a tree that all robots share."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/mapper.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="depth" default="depth"/>
  <arg name="pose" default="pose"/>
  <arg name="odom" default="odom"/>

  <include file="$(find-pkg-share ros_vloc)/launch/mapper_node.launch.py"/>
</launch>
