"""ROS parameters, declared from the settings' one definition."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from ros_vloc.errors import VlocError
from ros_vloc.settings import Settings

S = TypeVar("S", bound=Settings)
_RCLPY_OWN = ("qos_overrides.",)


def declare(node: Node, kind: type[S], prefix: str = "", defaults: S | None = None) -> S:
    values: dict[str, Any] = {}
    for field in fields(kind):
        default = getattr(defaults or kind, field.name)
        descriptor = ParameterDescriptor(
            description=field.metadata["description"],
            read_only=field.name != "map",
            # The settings check the types themselves, and let `1` stand for `1.0`.
            dynamic_typing=True,
        )
        is_list = isinstance(default, tuple)
        value = node.declare_parameter(
            prefix + field.name, "" if is_list else default, descriptor
        ).value
        if is_list and isinstance(value, str):
            value = value.replace(",", " ").split()
        values[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)


def refuse_unknown(node: Node) -> None:
    """A misspelt parameter would otherwise leave its default silently in force."""
    given = node._parameter_overrides  # rclpy offers no public view of them
    if unknown := [
        name for name in given if not node.has_parameter(name) and not name.startswith(_RCLPY_OWN)
    ]:
        raise VlocError(f"unknown parameter {', '.join(sorted(unknown))}; see the files in config/")
