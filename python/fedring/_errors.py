"""The exceptions that fedring raises. `_core` raises these classes too."""


class Error(Exception):
    """The base class of fedring's exceptions."""

    __module__ = "fedring"


class InputError(Error, ValueError):
    """The job file, the model or a call's arguments are wrong. If it is not caught, the script exits with status 2."""

    __module__ = "fedring"


class RunError(Error, RuntimeError):
    """The job has failed, or has gone on without this trainer and will not take it back."""

    __module__ = "fedring"


MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What a reader's code may raise when its input has another shape than it should."""
