"""The failures that gpudoctor expects, and can explain."""


class GpuDoctorError(Exception):
    """A job failed. `message` says what happened and `hint` what to do next."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(GpuDoctorError):
    """The request itself is wrong. Nothing has been changed."""


class UnexpectedError(GpuDoctorError):
    """A fault in gpudoctor itself. `log` names the file with the traceback, if one could be written."""

    def __init__(self, message: str, hint: str, log: str | None) -> None:
        super().__init__(message, hint)
        self.log = log
