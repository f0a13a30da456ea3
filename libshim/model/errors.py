"""The errors that libshim explains to the user instead of printing a traceback."""


class LibshimError(Exception):
    """The work failed. `message` says what, `cause` why, and `hint` what to do next."""

    exit_status = 1

    def __init__(self, code: str, message: str, *, hint: str, cause: str | None = None) -> None:
        super().__init__(f"{message}: {cause}" if cause else message)
        self.code = code
        self.message = message
        self.cause = cause
        self.hint = hint


class InputError(LibshimError):
    """Bad usage, or a target or input that cannot be read."""

    exit_status = 2


def describe_os_error(error: OSError) -> str:
    """The system's words for a failure, without Python's `[Errno 13]`."""
    words = error.strerror or str(error)
    return f"{words}: {error.filename}" if error.filename else words
