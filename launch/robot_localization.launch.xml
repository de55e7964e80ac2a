<!-- Feeds a robot_localization filter whose world frame is map. The filter starts at the origin and never
     says that it is lost, so its estimate reaches TF and odometry/global only by way of the relocaliser. -->
<launch>
  <arg name="map" description="The map's file."/>
  <arg name="namespace" default="" description="The robot's own, if several share a domain."/>
  <arg name="tf" default="tf" description="In the namespace, as Nav2 has it; /tf for a tree that all robots share."/>
  <arg name="params" default="$(find-pkg-share ros_vloc)/config/relocalizer.yaml"/>
  <arg name="image" default="image" description="Raw or compressed; its /compressed topic is found too."/>
  <arg name="camera_info" default="camera_info"/>
  <arg name="use_sim_time" default="false"/>
  <arg name="odom" default="odom"/>
  <arg name="max_sigma" default="0.15" description="Metres. A ground robot acts on its pose, so rough fixes are refused."/>
  <arg name="ekf_params" default="$(find-pkg-share ros_vloc)/config/ekf.yaml"/>
  <arg name="set_pose" default="ekf_map/set_pose" description="Kept apart from that of any odom-frame filter."/>

  <!-- setpriv passes on a SIGTERM to ros2 launch, which would else leave the node running. -->
  <node pkg="ros_vloc" exec="vloc_relocalizer" namespace="$(var namespace)" output="screen"
        exec_name="vloc_relocalizer" launch-prefix="setpriv --pdeathsig TERM">
    <param from="$(var params)"/>
    <param name="map" value="$(var map)"/>
    <param name="max_sigma" value="$(var max_sigma)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="image" to="$(var image)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <param name="filtered" value="true"/>
    <remap from="~/unchecked" to="ekf_map/unchecked"/>
    <remap from="~/filtered" to="odometry/global"/>
    <remap from="odom" to="$(var odom)"/>
    <remap from="~/initial_pose" to="$(var set_pose)"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
  <node pkg="robot_localization" exec="ekf_node" name="ekf_map" namespace="$(var namespace)" output="screen">
    <param from="$(var ekf_params)"/>
    <param name="publish_tf" value="false"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
    <remap from="odom" to="$(var odom)"/>
    <remap from="set_pose" to="$(var set_pose)"/>
    <remap from="odometry/filtered" to="ekf_map/unchecked"/>
    <remap from="/tf" to="$(var tf)"/>
    <remap from="/tf_static" to="$(var tf)_static"/>
    <remap from="/diagnostics" to="diagnostics"/>
  </node>
</launch>
