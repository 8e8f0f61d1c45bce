"""The error that users are meant to read."""


class UserError(ValueError):
    """A fault in the user's files or settings. The message names the file, cause and fix."""
