"""The exceptions that users are meant to see."""


class VlocError(Exception):
    """Bad input or a missing part. The message names the cause and, where it can, the fix."""


class MapError(VlocError):
    """An open map can no longer be read: it is damaged, or was written over. No retry will help."""
