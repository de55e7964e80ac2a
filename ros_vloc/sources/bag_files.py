"""The files of a ROS 1 or ROS 2 bag as one stream of messages, damaged endings and all.

metadata.yaml is never read: it says nothing that the files do not, and a recording that lost
power has none.
"""

from __future__ import annotations

import io
import logging
import re
import shutil
import sqlite3
import struct
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rosbags import rosbag1
from rosbags.rosbag2.storage_mcap import McapReader, Schema
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ros_vloc.errors import VlocError
from ros_vloc.sources.video import VIDEO_TYPES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

log = logging.getLogger(__name__)

BAG_FILE = re.compile(r".*\.(bag|mcap|db3)(\.zstd?)?", re.IGNORECASE)
MAX_MESSAGE_BYTES = 1 << 29
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_RECORD = struct.Struct("<BQ")
_MCAP_DATA_END = 0x0F
_VIDEO_FIELDS = (
    "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format",
    "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, uint8 flags, "
    "bool is_bigendian, uint8[] data",
)


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    count: int


@dataclass(frozen=True)
class _File:
    path: Path
    topics: list[Topic]
    read: Callable[[Collection[str]], Iterator[tuple[str, bytes]]]
    ros1: bool = False
    #: The file's own definitions of video messages, which differ from version to version.
    definitions: dict[str, str] = field(default_factory=dict)


def bag_files(path: Path) -> list[Path]:
    """In the order of recording: bag_2 comes before bag_10."""
    found = {
        file
        for file in (path.iterdir() if path.is_dir() else [path])
        if BAG_FILE.fullmatch(file.name)
    }
    # rosbag2 unpacks a compressed file beside itself to play it.
    unique = [file for file in found if file.with_suffix("") not in found]
    return sorted(
        unique, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name)
    )


class Bag:
    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        self._files: list[_File] = []
        self._damaged: set[Path] = set()
        paths = bag_files(path)
        for file in paths:
            try:
                self._files.append(self._open(file))
            except Exception as error:  # the readers raise whatever a damaged byte leads them to
                hint = "; `rosbag reindex` may mend it" if file.suffix == ".bag" else ""
                problem = f"{file} is not a readable bag ({str(error)[:200]}){hint}"
                if file != paths[-1] or not self._files:
                    self.close()
                    raise VlocError(problem) from error
                log.warning("%s; using the files before it", problem)
        self.topics: dict[str, Topic] = {}
        for topic in (topic for file in self._files for topic in file.topics if topic.count):
            before = self.topics[topic.name].count if topic.name in self.topics else 0
            self.topics[topic.name] = Topic(topic.name, topic.type, before + topic.count)

    def close(self) -> None:
        self._stack.close()

    def messages(
        self, topics: Collection[str], on_fault: Callable[[str], None]
    ) -> Iterator[tuple[str, Any]]:
        for file in self._files:
            types = message_types(*file.definitions.items(), ros1=file.ros1)
            parse = types.deserialize_ros1 if file.ros1 else types.deserialize_cdr
            for topic, data in self._until_damage(file, topics):
                try:
                    if not file.ros1 and data[:4] == _ZSTD_MAGIC:
                        data = zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
                    message = parse(data, self.topics[topic].type)
                except Exception:
                    on_fault(f"a message on {topic} is damaged")
                    continue
                yield topic, message

    def _until_damage(self, file: _File, topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
        try:
            yield from file.read(topics)
        except Exception as error:
            if file.path not in self._damaged:
                log.warning("%s is damaged (%.200s); using what is whole", file.path, error)
            self._damaged.add(file.path)

    def _open(self, path: Path) -> _File:
        if path.suffix.lower().startswith(".zst"):
            path = self._unpack(path)
        if path.suffix.lower() == ".db3":
            return self._open_sqlite(path)
        is_ros1 = path.suffix.lower() == ".bag"
        reader: Any = rosbag1.Reader(path) if is_ros1 else McapReader(_mended_mcap(path))
        if not is_ros1:
            reader.schemas = _Schemas()
        reader.open()
        self._stack.callback(reader.close)
        # With no index to order them by, messages come as they were written.
        scan = reader.messages if getattr(reader, "chunks", True) else reader.messages_scan

        def read(topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
            if wanted := [link for link in reader.connections if link.topic in topics]:
                yield from ((link.topic, data) for link, _, data in scan(wanted))

        found = [Topic(link.topic, link.msgtype, link.msgcount) for link in reader.connections]
        definitions = {
            link.msgtype: link.msgdef.data
            for link in reader.connections
            if link.msgtype.endswith(("/CompressedVideo", "/FFMPEGPacket"))
            and link.msgdef.format.name == "MSG"
        }
        return _File(path, found, read, is_ros1, definitions)

    def _unpack(self, path: Path) -> Path:
        unpacked = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / path.stem
        with zstd.open(path) as packed, unpacked.open("wb") as file:
            try:
                shutil.copyfileobj(packed, file)
            except EOFError:
                _warn_cut_short(path)
        return unpacked

    def _open_sqlite(self, path: Path) -> _File:
        """rosbags' reader refuses a file whose end is lost; SQLite can be told to read the rest."""
        has_log = path.with_name(f"{path.name}-wal").exists()
        address = f"{path.resolve().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
        database = self._stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        database.execute("PRAGMA writable_schema = ON")
        names = {row[0]: row[1:] for row in database.execute("SELECT id, name, type FROM topics")}
        counts, last = dict.fromkeys(names, 0), -1
        try:
            for number, topic in database.execute("SELECT id, topic_id FROM messages NOT INDEXED"):
                counts[topic], last = counts[topic] + 1, number
        except (sqlite3.DatabaseError, KeyError):
            _warn_cut_short(path)

        def read(topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
            wanted = [key for key, (name, _) in names.items() if name in topics]
            # It must stop short of the damage: sqlite3 reads ahead, and loses a good row to an error.
            marks = ",".join("?" * len(wanted))
            query = f"SELECT topic_id, data FROM messages WHERE id <= ? AND topic_id IN ({marks})"
            rows = database.execute(query, [last, *wanted])
            yield from ((names[key][0], data) for key, data in rows)

        return _File(
            path, [Topic(name, kind, counts[key]) for key, (name, kind) in names.items()], read
        )


def _warn_cut_short(path: Path) -> None:
    log.warning("%s is cut short; using what is whole", path)


@cache
def message_types(*definitions: tuple[str, str], ros1: bool) -> Typestore:
    """The messages that are read. A bag needs no definitions of its own, but may give some."""
    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage") if ros1 else ():
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    usual = zip(VIDEO_TYPES, (text.replace(", ", "\n") for text in _VIDEO_FIELDS), strict=True)
    for name, text in (*definitions, *usual):
        with suppress(TypesysError):  # the usual definition is tried in its place
            found = get_types_from_msg(text, name)
            types.register({key: found[key] for key in found if key not in types.fielddefs})
    return types


class _Schemas(dict[int, Schema]):
    """rosbags refuses a whole file for one schema encoding that it does not know.

    rosbag2 writes `unknown` for action feedback, and other recorders add protobuf or JSON.
    """

    def __setitem__(self, key: int, schema: Schema) -> None:
        usable = schema.encoding == "ros2msg" and schema.data
        super().__setitem__(key, schema if usable else schema._replace(encoding="", data=""))


class _EndedMcap(io.RawIOBase):
    """An MCAP file's first `length` bytes, and then the footer of a file with no index."""

    _FOOTER = _MCAP_RECORD.pack(0x02, 20) + bytes(20) + _MCAP_MAGIC

    def __init__(self, path: Path, length: int) -> None:
        self._file, self._length = path.open("rb"), length

    def open(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return self._file.seek(self._length + len(self._FOOTER) + offset)
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        position = self._file.tell()
        if position < self._length:
            data = self._file.read(min(len(buffer), self._length - position))
        else:
            data = self._FOOTER[position - self._length :][: len(buffer)]
            self._file.seek(position + len(data))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def _mended_mcap(path: Path) -> Any:
    """The path itself if the file was closed properly, or else a stand-in that ends well."""
    size, whole = path.stat().st_size, len(_MCAP_MAGIC)
    with path.open("rb") as file:
        if file.read(whole) != _MCAP_MAGIC:
            raise VlocError("it does not begin as MCAP does")
        file.seek(-whole, io.SEEK_END)
        if file.read() == _MCAP_MAGIC:
            return path
        while whole + _MCAP_RECORD.size <= size:
            file.seek(whole)
            kind, length = _MCAP_RECORD.unpack(file.read(_MCAP_RECORD.size))
            if kind in (0, _MCAP_DATA_END) or whole + _MCAP_RECORD.size + length > size:
                break
            whole += _MCAP_RECORD.size + length
    _warn_cut_short(path)
    return _EndedMcap(path, whole)
