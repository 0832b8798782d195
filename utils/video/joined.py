"""One recording that a camera or a recorder wrote as several files."""

from collections.abc import Callable, Iterator, Sequence

from utils.messages import InputError, first_few
from utils.video.frames import USUAL_RATE, Frame, Video


class Joined:
    """Each part starts where the last one ended, and frames are numbered on through them.

    If a part is damaged, the rest are read first, and then comes the error.
    """

    is_live = False
    length: int | None = None

    def __init__(self, name: str, parts: Sequence[Callable[[], Video]], every: int = 1) -> None:
        """Calling a part opens it, to give all of its frames."""
        self.name, self.rate, self._parts, self._every = name, USUAL_RATE / every, parts, every
        self._open: Video | None = None

    def __iter__(self) -> Iterator[Frame]:
        number, end, faults = 0, 0.0, []
        for part in self._parts:
            start = end
            try:
                self._open = part()
                self.rate = self._open.rate / self._every
                for pixels, time, duration, _ in self._open:
                    if number % self._every == 0:
                        yield Frame(pixels, start + time, duration * self._every, number)
                    number, end = number + 1, start + time + duration
            except InputError as error:
                faults.append(str(error))
            self.close()
        if faults:
            raise InputError(first_few(faults))

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None
