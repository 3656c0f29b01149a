"""What a build needs of a video, wherever it comes from."""


class BadVideoError(Exception):
    """One video cannot be stored. The message is the cause, and the build goes on."""
