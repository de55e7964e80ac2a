<!-- Takes the place of nav2_bringup's localization_launch.py: map_server, and the relocaliser as AMCL. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="namespace" default="" description="The robot's own, if several share a domain."/>
  <arg name="tf" default="tf" description="In the namespace, as Nav2 has it; /tf for a tree that all robots share."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/relocalizer.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="grid" description="The occupancy grid's YAML, in the same frame as the map."/>
  <arg name="odom" default="odom"/>
  <arg name="max_sigma" default="0.15" description="Metres. A ground robot acts on its pose, so rough fixes are refused."/>

  <!-- setpriv passes on a SIGTERM to ros2 launch, which would else leave the node running. -->
  <!-- Named amcl, because waitUntilNav2Active() asks for amcl/get_state and amcl_pose. -->
  <node pkg="ros_vloc" exec="vloc_relocalizer" name="amcl" namespace="$(var namespace)" output="screen"
        exec_name="vloc_relocalizer" launch-prefix="setpriv --pdeathsig TERM">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="max_sigma" value="$(var max_sigma)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <param name="planar" value="true"/>
    <remap from="odom" to="$(var odom)"/>
    <remap from="~/latest_pose" to="amcl_pose"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>

  <!-- The relocaliser activates itself and holds no bond, so the manager has map_server only. -->
  <node pkg="nav2_map_server" exec="map_server" name="map_server" namespace="$(var namespace)" output="screen">
    <param name="yaml_filename" value="$(var grid)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
  <node pkg="nav2_lifecycle_manager" exec="lifecycle_manager" name="lifecycle_manager_localization" namespace="$(var namespace)" output="screen">
    <param name="autostart" value="true"/>
    <param name="node_names" value="[map_server]"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
</launch>
