<!-- Plays a recording to the relocaliser, on this machine only and in a domain of its own. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/relocalizer.yaml"/>
  <arg name="bag" description="Any recording that vloc reads."/>
  <arg name="image" default="auto" description="The bag's image topic, if it has several."/>
  <arg name="base_frame" default="base_link"/>
  <arg name="speed" default="1.0"/>
  <arg name="domain" default="99" description="A ROS_DOMAIN_ID that no robot uses."/>

  <set_env name="ROS_DOMAIN_ID" value="$(var domain)"/>
  <set_env name="ROS_AUTOMATIC_DISCOVERY_RANGE" value="LOCALHOST"/>
  <set_env name="ROS_LOCALHOST_ONLY" value="1"/>
  <node pkg="ros_vloc" exec="vloc_relocalizer" output="screen">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="use_sim_time" value="true"/>
  </node>
  <node pkg="ros_vloc" exec="vloc_replay" output="screen">
    <param name="source" value="$(var bag)"/>
    <param name="image" value="$(var image)"/>
    <param name="speed" value="$(var speed)"/>
    <param name="base_frame" value="$(var base_frame)"/>
  </node>
</launch>
