<!-- Plays a recording to the relocaliser, on this machine only and in a domain of its own. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="namespace" default="" description="The robot's own, if several share a domain."/>
  <arg name="tf" default="tf" description="In the namespace, as Nav2 has it; /tf for a tree that all robots share."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/relocalizer.yaml"/>
  <arg name="bag" description="Any recording that vloc reads."/>
  <arg name="image" default="auto" description="The bag's image topic, if it has several."/>
  <arg name="base_frame" default="base_link"/>
  <arg name="speed" default="1.0"/>
  <arg name="domain" default="99" description="A ROS_DOMAIN_ID that no robot uses."/>

  <set_env name="ROS_DOMAIN_ID" value="$(var domain)"/>
  <set_env name="ROS_AUTOMATIC_DISCOVERY_RANGE" value="LOCALHOST"/>
  <set_env name="ROS_LOCALHOST_ONLY" value="1"/>
  <set_env name="ROS_STATIC_PEERS" value=""/>
  <set_env name="ROS_DISCOVERY_SERVER" value=""/>
  <!-- setpriv passes on a SIGTERM to ros2 launch, which would else leave the node running. -->
  <node pkg="ros_vloc" exec="vloc_relocalizer" namespace="$(var namespace)" output="screen"
        exec_name="vloc_relocalizer" launch-prefix="setpriv --pdeathsig TERM">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="use_sim_time" value="true"/>
    <remap from="/clock" to="clock"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
  <node pkg="ros_vloc" exec="vloc_replay" namespace="$(var namespace)" output="screen"
        exec_name="vloc_replay" launch-prefix="setpriv --pdeathsig TERM">
    <param name="source" value="$(var bag)"/>
    <param name="image" value="$(var image)"/>
    <param name="speed" value="$(var speed)"/>
    <param name="base_frame" value="$(var base_frame)"/>
    <remap from="/clock" to="clock"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
</launch>
