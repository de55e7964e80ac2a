"""The one exception that users are meant to see."""


class VlocError(Exception):
    """Bad input or a missing part. The message names the cause and, where it can, the fix."""
