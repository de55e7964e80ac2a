"""Extraction that a run's tests share: the networks are most of what a real case costs."""

import hashlib
import pickle
from dataclasses import replace


def remembering(method, made_once):
    """The method, extracting each picture once for all of a run's processes."""

    def extract(picture):
        digest = hashlib.sha256(picture.tobytes() + str(picture.shape).encode()).hexdigest()
        path = made_once(
            f"{method.kind.name}-{digest}",
            lambda path: path.write_bytes(pickle.dumps(method.extract(picture))),
        )
        return pickle.loads(path.read_bytes())

    return replace(method, extract=extract)
