"""The one error that users are meant to see."""


class InputError(ValueError):
    """A fault in a file, setting or argument. The message names the place and the cause."""
