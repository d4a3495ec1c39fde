"""A list of items as text for a terminal."""

import re
from typing import Any

# Control characters, line separators, and the marks that reverse the direction of the text after them.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Ids and titles come from somebody else's files, and must not be able to command the terminal."""
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def listing(items: list[dict[str, Any]]) -> str:
    if not items:
        return "No item is left to recommend."
    has_titles = any(item["title"] for item in items)
    rows = [("Rank", "Score", "Item", "Title" if has_titles else "")] + [
        (item["rank"], f"{item['score']:.3f}", printable(str(item["item_id"])), printable(item["title"] or ""))
        for item in items
    ]
    width = max(len(item_id) for _, _, item_id, _ in rows)
    return "\n".join(
        f"{rank:>4}  {score:>6}  {item_id:<{width}}  {title}".rstrip() for rank, score, item_id, title in rows
    )
