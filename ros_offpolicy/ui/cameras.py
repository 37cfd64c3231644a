"""Cameras' pictures on the page: a frame with the points that the policy looks at, and a view then and now."""

import base64
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from nicegui import ui
from PIL import Image, ImageDraw

from ros_offpolicy.core.wire import ChangedView

_LARGEST = (640, 480)
_WIDTH_WITH_POINTS = 384


def data_url(pixels: np.ndarray, points: Iterable[Any] = ()) -> str:
    """Each of `points` is a place down and across, from -1 to 1, and its weight from 0 to 1."""
    picture, points = Image.fromarray(pixels), list(points)
    if points and (scale := _WIDTH_WITH_POINTS // picture.width) > 1:
        picture = picture.resize((scale * picture.width, scale * picture.height), Image.Resampling.NEAREST)
    picture.thumbnail(_LARGEST)
    for down, across, weight in points:
        x, y, radius = (across + 1) / 2 * picture.width, (down + 1) / 2 * picture.height, 2 + 6 * weight
        ImageDraw.Draw(picture).ellipse((x - radius, y - radius, x + radius, y + radius), "#f0e442", "black")
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


class ChangedViews:
    """The third picture lays the two over each other, so that a person sees when they agree."""

    def __init__(self) -> None:
        self._area, self._shown = ui.element("div").classes("stack changed-views"), list[ChangedView]()

    def show(self, views: list[ChangedView]) -> None:
        if views == self._shown:
            return
        self._shown = views
        with self._area.clear():
            for view in views:
                then, now = (
                    np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, view.width, 3)
                    for text in (view.then, view.now)
                )
                ui.label(f"The camera '{view.camera}' {view.change}.")
                with ui.element("div").classes("cameras"):
                    for title, pixels in {"In training": then, "Now": now, "Both": then // 2 + now // 2}.items():
                        with ui.element("figure"):
                            ui.element("img").props.update({"src": data_url(pixels), "alt": title})
                            ui.label(title).classes("hint")
