"""The manual's examples, for the tests that run them."""

import re

from tests.support.tools import CHECKOUT


def code_blocks(page, language, *, after=""):
    """A page's fenced blocks in one language. `page` is relative to the checkout."""
    text = (CHECKOUT / page).read_text("utf-8")
    return re.findall(rf"(?s)```{language}\n(.*?)```", text[text.index(after) :])
