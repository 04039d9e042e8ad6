"""Dividing a long list into pages."""

PAGE_SIZE = 25


def page_and_count(wanted: int, items: int) -> tuple[int, int]:
    """The page nearest to the wanted one, and how many there are. An empty list has one."""
    pages = max(-(-items // PAGE_SIZE), 1)
    return min(max(wanted, 1), pages), pages
