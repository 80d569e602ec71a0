"""The errors that a script may see."""


class Error(Exception):
    """The base of fedring's errors."""

    __module__ = "fedring"


class InputError(Error, ValueError):
    """The job, the model or a call is wrong. Uncaught, it gives exit status 2."""

    __module__ = "fedring"


class RunError(Error, RuntimeError):
    """The job failed, or went on without this trainer for good."""

    __module__ = "fedring"
