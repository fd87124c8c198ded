"""Lists, a page at a time."""

import re
from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel, Field

from sandpool.http.compat.openai.errors import Refused
from sandpool.http.replies import reply

Json = dict[str, Any]


class Paging(BaseModel):
    after: str | None = None
    limit: int = Field(default=20, ge=1, le=100)
    order: Literal["asc", "desc"] = "desc"

    def by_id(self, items: list[Json], form: re.Pattern[str]) -> Response:
        """A page of items whose ids have this form, and sort by age."""
        after, descending = self.after, self.order == "desc"
        if after is not None:
            if not form.fullmatch(after):
                raise Refused("after", "This is no id of the list; give a page's `last_id`")
            items = [it for it in items if (it["id"] < after if descending else it["id"] > after)]
        return self._page(sorted(items, key=lambda item: item["id"], reverse=descending))

    def by_place(self, oldest_first: list[Json]) -> Response:
        """If `after` has been deleted, as a loop that clears the list does, this starts anew."""
        items = oldest_first[::-1] if self.order == "desc" else oldest_first
        start = next((at for at, item in enumerate(items, 1) if item["id"] == self.after), 0)
        return self._page(items[start:])

    def _page(self, rest: list[Json]) -> Response:
        data = rest[: self.limit]
        first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
        ends = {"first_id": first, "last_id": last, "has_more": len(rest) > len(data)}
        return reply({"object": "list", "data": data, **ends})
