"""The errors that libshim explains to the user instead of printing a traceback."""


class LibshimError(Exception):
    """A failure of the work. `message` says what, `cause` why, and `hint` what to do next."""

    exit_status = 1

    def __init__(self, code: str, message: str, *, hint: str, cause: str | None = None) -> None:
        text = f"{message}: {cause}" if cause else message
        super().__init__(text)
        self.code = code
        self.message = message
        self.cause = cause
        self.hint = hint


class InputError(LibshimError):
    """Bad usage, or a target or input that cannot be read."""

    exit_status = 2


class SourceRefused(Exception):
    """A package source refuses downloads. It is now left out, so the next plan may succeed."""


def describe_os_error(error: OSError) -> str:
    """Return the system's words for a failure, without Python's `[Errno 13]`."""
    description = error.strerror or str(error)
    if error.filename:
        return f"{description}: {error.filename}"
    return description
