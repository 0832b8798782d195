"""`--show`: a matplotlib window, since the headless OpenCV has none."""

from typing import Any

from PIL import Image

from utils.messages import say


class Window:
    """Shows pictures if it is wanted and there is a display, and else does nothing."""

    def __init__(self, wanted: bool) -> None:
        self.closed = False  # by the user, during a video
        self._pyplot: Any = None
        self._picture: Any = None
        if wanted:
            from matplotlib import pyplot

            figure = pyplot.figure()
            if figure.canvas.required_interactive_framework:
                self._pyplot = pyplot
            else:
                say("--show: there is no display, or Python lacks Tk; the pictures are only saved")
            pyplot.close(figure)

    def show(self, picture: Image.Image, title: str, wait: bool = True) -> None:
        """With `wait`, until the window is closed (q does that); otherwise as a video's frame."""
        if not self._pyplot:
            return
        if self._picture is None:
            figure = self._pyplot.figure(title)
            axes = figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            self._picture = axes.imshow(picture)
        figure = self._picture.figure
        self._picture.set_data(picture)
        self._pyplot.show(block=wait)
        if not wait:
            figure.canvas.draw_idle()
            figure.canvas.flush_events()
        is_open = self._pyplot.fignum_exists(figure.number)
        self.closed = not wait and not is_open
        self._picture = self._picture if is_open else None

    def close(self) -> None:
        if self._pyplot:
            self._pyplot.close("all")
        self._picture, self.closed = None, False
