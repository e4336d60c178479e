"""What stands for a value that no table can hold."""


class Unusable(dict[str, object]):
    """A cell that does no harm unless its column is used, as the bytes of an image do.

    It is an empty object, in which neither texts nor labels are found.
    """

    def __init__(self, cause: str) -> None:
        self.cause = cause
