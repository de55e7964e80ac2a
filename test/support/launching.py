"""Starts a launch file: by the real `ros2 launch` where there is one, and else by reading its XML.

ROS's launch system has no wheel. The reader knows only what this package's files use, and starts
only this package's nodes; the tests stand in for the others.
"""

import os
import re
import runpy
import shutil
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

from tools.processes import PROGRAMS, running
from tools.test_assets import ROOT


def read_launch(name, **given):
    """Each node's element with all substitutions made, and the environment that the file sets."""
    root, values = ElementTree.parse(ROOT / "launch" / f"{name}.launch.xml").getroot(), {}
    for element in root.iter():
        assert element.tag in ("launch", "arg", "set_env", "node", "param", "remap", "include")
        for key, text in element.attrib.items():
            element.set(
                key,
                re.sub(
                    r"\$\(var (\w+)\)",
                    lambda match: values[match[1]],
                    text.replace("$(find-pkg-share ros_vloc)", str(ROOT)),
                ),
            )
        if element.tag == "arg":
            values[element.get("name")] = str(
                given.pop(element.get("name"), None) or element.attrib["default"]
            )
    assert not given
    included = [_python_node(x.get("file"), values) for x in root.findall("include")]
    return root.findall("node") + included, {
        element.get("name"): element.get("value") for element in root.findall("set_env")
    }


def _python_node(file, values):
    """The one node of a Python launch file, as the element that would start it."""
    stand_in = SimpleNamespace(
        LaunchDescription=list, LaunchConfiguration=values.__getitem__, Node=SimpleNamespace
    )
    modules = ("launch", "launch.substitutions", "launch_ros", "launch_ros.actions")
    with mock.patch.dict(sys.modules, dict.fromkeys(modules, stand_in)):
        (node,) = runpy.run_path(file)["generate_launch_description"]()
    element = ElementTree.Element(
        "node",
        {"launch-prefix": node.prefix},
        pkg=node.package,
        exec=node.executable,
        namespace=node.namespace,
    )
    file, named = node.parameters
    ElementTree.SubElement(element, "param", {"from": file})
    for name, value in named.items():
        ElementTree.SubElement(element, "param", name=name, value=value)
    for topic, to in node.remappings:
        ElementTree.SubElement(element, "remap", {"from": topic, "to": "".join(to)})
    return element


def remaps_of(node):
    return {remap.get("from"): remap.get("to") for remap in node.findall("remap")}


def parameters_of(node):
    return {param.get("name"): param.get("value") for param in node.findall("param[@name]")}


@contextmanager
def launched(name, **arguments):
    if shutil.which("ros2"):
        with running(
            [
                "ros2",
                "launch",
                "ros_vloc",
                f"{name}.launch.xml",
                *(f"{key}:={value}" for key, value in arguments.items()),
            ]
        ):
            yield
        return
    nodes, environment = read_launch(name, **arguments)
    with ExitStack() as stack:
        for node in (node for node in nodes if node.get("pkg") == "ros_vloc"):
            command = [
                *node.get("launch-prefix").split(),
                str(PROGRAMS / node.get("exec")),
                *("--ros-args", "-r", f"__ns:=/{node.get('namespace').strip('/')}"),
                *(["-r", f"__node:={node.get('name')}"] if node.get("name") else []),
            ]
            for child in node:
                if child.tag == "remap":
                    command += ["-r", f"{child.get('from')}:={child.get('to')}"]
                else:
                    command += (
                        ["--params-file", child.get("from")]
                        if child.get("from")
                        else ["-p", f"{child.get('name')}:={child.get('value')}"]
                    )
            with mock.patch.dict(os.environ, environment):
                stack.enter_context(running(command))
        yield
