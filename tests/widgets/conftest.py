import pytest

import tfnb


class Page:
    """Stands where the browser would: it sends a widget's messages and reads its states."""

    def __init__(self, widget):
        self.widget = widget
        self.replies = []
        widget.send = lambda content, buffers=None: self.replies.append((content, buffers))
        self.tell("appear")

    def tell(self, action, **arguments):
        self.widget._handle_custom_msg({"id": 1, "action": action, "args": arguments}, [])

    def ask(self, action, **arguments):
        self.tell(action, **arguments)
        content, _ = self.replies[-1]
        assert "error" not in content, content["error"]
        return content["reply"]

    def error(self, action, **arguments):
        self.tell(action, **arguments)
        return self.replies[-1][0]["error"]

    def __getitem__(self, panel):
        if panel not in ("graph", "drawing", "findings"):
            self.ask("show", tab=panel)
        return self.widget.get_state()[f"_{panel}"]

    def click(self, name):
        self.ask("graph.select", name=name)
        return self["tensors"]

    def fetch(self, consent=None, **feeds):
        feeds = {f"{name}:0": entry for name, entry in feeds.items()}
        self.ask("tensors.fetch", name=self["tensors"]["name"], feeds=feeds, consent=consent)
        return self["tensors"]


@pytest.fixture
def open_page():
    explorers = []

    def open_page(source, **options):
        explorers.append(tfnb.explore(source, **options))
        return Page(explorers[-1])

    yield open_page
    for explorer in explorers:
        explorer.close()


@pytest.fixture
def page(s, open_page):
    return open_page(s)
