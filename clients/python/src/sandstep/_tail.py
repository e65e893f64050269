"""Bounds the output that the adapters keep, since an untrusted command decides how much comes."""


class Tail:
    """The last `limit` bytes of a text that arrives in pieces."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self.is_truncated = False

    def add(self, text: str) -> None:
        self._kept += text.encode()
        excess = len(self._kept) - self._limit
        if excess > 0:
            del self._kept[:excess]
            self.is_truncated = True

    def text(self) -> str:
        # The cut may have fallen inside a character.
        return self._kept.decode(errors="ignore")
