import io

import numpy as np
from PIL import Image

from tests.browser import chromium
from tests.counts import counts_page

BOXES = "all => all.map(each => each.getBoundingClientRect().toJSON())"


def test_the_page_of_twelve_hours_on_a_phone_and_without_backgrounds():
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 360, "height": 700})
        tab.goto(counts_page().as_uri())
        text, chart = tab.inner_text("body"), tab.locator(".chart").first
        assert tab.title() == "Counts in front_door_camera_2026-03-01_06-00-00.mp4"
        assert "/home" not in tab.content()
        for sentence in (
            "Gaps in the recording take up 11:59:52 of that",  # all but 14 walks of 0.6 s
            "The busiest period was from 7:30:00 to 8:00:00, with 2 crossings.",
            "There from the start: 1 of the 15",
            "“Entered” is how many times the centre of an object's box came into the zone",
            "“Inside” is how many were in the zone at the end",
            "Line 1: (320,0) (320,360) in pixels, or (50%,0%) (50%,100%).",
            "15 objects had the bottom of the box in zone 2, but none had the centre in it",
        ):
            assert sentence in text

        rows = [row.split() for row in chart.locator("tr").all_inner_texts()]
        assert (len(rows), rows[16], rows[-1]) == (
            26,
            ["7:30:00", "2", "0"],
            ["12:00:00", "0", "1"],
        )
        parts = tab.eval_on_selector_all(".chart td, .chart i, .paths span", BOXES)
        assert all(box["left"] >= 0 and box["right"] <= 360 for box in parts)
        labels = tab.eval_on_selector_all(".paths span", BOXES)
        assert min(box["height"] for box in labels) >= 13
        assert tab.locator(".paths .name").all_inner_texts() == [
            "line 1",
            "line 2",
            "zone 1",
            "zone 2",
        ]

        tab.emulate_media(media="print")
        tab.add_style_tag(content="* { background: none !important }")
        pixels = np.asarray(Image.open(io.BytesIO(chart.screenshot())).convert("RGB"))
        left, right = (
            (pixels == rgb).all(2).sum(1).max() for rgb in ((30, 120, 220), (230, 138, 0))
        )
        assert left > 80 and abs(left / 2 - right) < 3  # the longest bars, of 2 and of 1
