"""Starts a launch file: by the real `ros2 launch` where there is one, and else by reading its XML.

ROS's launch system has no wheel. The reader knows only what this package's files use, and starts
only this package's nodes; the tests stand in for the others.
"""

import os
import re
import shutil
from contextlib import ExitStack, contextmanager
from unittest import mock
from xml.etree import ElementTree

from tools.processes import PROGRAMS, running
from tools.test_assets import ROOT


def read_launch(name, **given):
    """Each node's element with all substitutions made, and the environment that the file sets."""
    root, values = ElementTree.parse(ROOT / "launch" / f"{name}.launch.xml").getroot(), {}
    for element in root.iter():
        assert element.tag in ("launch", "arg", "let", "set_env", "node", "param", "remap")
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
    return root.findall("node"), {
        element.get("name"): element.get("value") for element in root.findall("set_env")
    }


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
                str(PROGRAMS / node.get("exec")),
                "--ros-args",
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
