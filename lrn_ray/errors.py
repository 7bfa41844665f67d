"""The errors that users are meant to see."""


class InputError(ValueError):
    """A fault in a file, setting or argument. The message names the place and the cause."""


class RowError(InputError):
    """A fault in one row, which leaves the others usable."""

    def __init__(self, origin: str, cause: str) -> None:
        super().__init__(origin, cause)
        self.origin, self.cause = origin, cause

    def __str__(self) -> str:
        return f"{self.origin}: {self.cause}"
