"""What an overlay puts in the explorer."""

import numpy as np
import pytest
import tensorflow as tf

import tfnb
from tfnb.base.table import Table
from tfnb.view.overlay import Overlay

v1 = tf.compat.v1


class Result:
    def __init__(self, overlay):
        self._overlay = lambda: overlay


def test_tables_colourings_and_several_values(s, open_page):
    with s.cell("model"), tf.name_scope("layer"):
        tf.negative(tf.sin(v1.placeholder(tf.float32, name="x"), name="a"), name="b")
    rows = [("layer/a:0", 0.25, 12000), ("layer", None, 3), ("<b>gone", float("nan"), 5)]
    first, second = np.arange(60.0).reshape(2, 30), np.ones((2, 30))
    page = open_page(
        Result(
            Overlay(
                "Findings",
                s._core.snapshot(),
                tables=[Table("none", ["a"], []), Table("pairs", ["name", "error", "size"], rows)],
                colourings={"error": {"layer/a": 0.25}, "time (µs)": {"layer/b": 7}},
                values=lambda name: {"one": first, "two": second} if name == "layer/a:0" else {},
            )
        )
    )
    shown = page["findings"]["rows"]
    assert shown[0]["cells"] == ["layer/a:0", "0.25", "12,000"]
    assert [row["name"] for row in shown] == ["layer/a:0", "layer/", None]
    page.ask("findings.sort", column=1)
    assert [row["cells"][1] for row in page["findings"]["rows"]] == ["nan", "0.25", ""]

    assert page["graph"]["colour"] == page["drawing"]["legend"]["title"] == "error"
    page.ask("graph.colour", colour="time (µs)")
    assert "7 µs" in page["drawing"]["svg"]

    page.click("layer/a")
    page.ask("tensors.slice", mode="table", roles=None, start=[1, 29])
    values = [page["tensors"]["value"], *page["tensors"]["beside"]]
    cells = {value["title"]: value["window"]["cells"] for value in values}
    assert cells == {"one": [["59.0"]], "two": [["1.0"]]}
    assert [row["selected"] for row in page["findings"]["rows"]] == [False, True, False]
    assert page.click("layer/b")["value"] is None


@pytest.fixture
def two_devices():
    session = tfnb.Session(config=v1.ConfigProto(device_count={"CPU": 2}))
    with session.cell("model"):
        with tf.device("/cpu:1"):
            far = tf.add(tf.Variable([1.0, 2.0], name="w"), 1, name="far")
        with tf.device("/cpu:0"):
            tf.exp(tf.negative(far, name="near"), name="beyond")
    yield session
    session.close()


def test_findings_on_a_part_leave_the_whole_session_in_view(two_devices, open_page):
    s, page = two_devices, open_page(two_devices)
    summary = page["graph"]["summary"]
    page.click("near")
    page.ask("devices.place")
    for result in (page.widget.overlay, s.trace("near:0"), s.placement("w:0")):
        page.widget.overlay = result
        assert page["graph"]["summary"] == summary
        assert page.ask("graph.search", text="beyond")["hits"][0]["name"] == "beyond"
        assert page.widget._hub.exploration.view().boxes["n:beyond"].dimmed
    page.widget.overlay = s.optimize("near:0")
    assert "the overlay's own" in page["graph"]["summary"]


def test_a_placement_lists_its_transfers(two_devices, open_page):
    page = open_page(two_devices.placement("near:0"))
    (transfer,) = page["devices"]["transfers"]["rows"]
    assert (transfer["name"], transfer["route"]) == ("far:0", "CPU:1 → CPU:0")
    assert page["findings"]["rows"][0]["cells"] == ["far:0", "float32[2]", "CPU:1", "CPU:0", "8"]
