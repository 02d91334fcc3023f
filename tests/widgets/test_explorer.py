import json

import pytest
import tensorflow as tf

import tfnb
from tests.widgets.conftest import Page

v1 = tf.compat.v1


@pytest.fixture
def layers(s):
    with s.cell("layers"):
        out = v1.placeholder(tf.float32, [None, 2], name="x")
        for name, width in (("first", 30), ("second", 40)):
            with tf.name_scope(name):
                out = out @ tf.Variable(tf.ones([2, 2]), name="w")
                for step in range(width):
                    out = (tf.sin, tf.cos, tf.tanh)[step**2 % 7 % 3](out)
    return out


def test_the_selection_is_shared_between_panels_and_python(layers, page):
    explorer, seen = page.widget, []
    explorer.observe(lambda change: seen.append(change["new"]), "selection")
    inspector = Page(explorer.inspector)
    page.ask("graph.select_box", box="s:first")
    assert inspector["inspector"]["name"] == "first/" and "first/MatMul" not in seen
    assert "first/matmul" in explorer.selected_nodes
    explorer.selection = layers
    assert inspector["inspector"]["kind"] == layers.op.type
    assert page["graph"]["box"] == f"n:{layers.op.name}"
    with pytest.raises(tfnb.Error, match="no node or scope 'nothing'"):
        explorer.selection = "nothing"
    explorer.selection = None
    assert seen == ["first/", layers.name, None]


def test_it_follows_the_session_and_keeps_what_is_open(s, layers, page):
    page.ask("graph.close_all")
    page.ask("graph.toggle", box="s:second")
    with s.cell("loss"):
        tf.reduce_sum(layers, name="loss")
    assert "n:loss" in page["drawing"]["places"] and page["drawing"]["frames"] == ["s:second"]
    page.ask("graph.select_box", box="n:loss")
    s.undo()
    assert "n:loss" not in page["drawing"]["places"] and page.widget.selection is None
    assert "no longer" in page.error("graph.select_box", box="n:loss")
    s.reset()
    assert page["graph"]["empty"]


def test_a_fetch_flushes_nodes_but_moves_no_box(s, layers, page):
    page.click(layers.name)
    before = page["drawing"]
    assert page.fetch(x={"source": "zeros"})["value"]
    assert page["drawing"]["svg"] != before["svg"]
    assert page["drawing"]["places"] == before["places"]


def test_an_explorer_that_left_the_page_does_no_work(s, layers, page):
    page.tell("vanish")
    drawn = page["drawing"]
    with s.cell("loss"):
        tf.reduce_sum(layers, name="loss")
    assert page["drawing"] == drawn
    page.tell("appear")
    assert "n:loss" in page["drawing"]["places"]


def test_isolating_and_neighbourhoods_have_a_way_back(layers, page):
    page.ask("graph.isolate", box="s:first")
    page.ask("graph.select", name="first/matmul", reveal=True)
    page.ask("graph.neighbours")
    assert page["graph"]["trail"] == ["Session", "first", "around first/matmul"]
    page.ask("graph.select", name=layers.op.name, reveal=True)
    assert page["graph"]["trail"] == ["Session"]


def test_the_inspector_tells_what_the_graph_knows(s, layers, page):
    page.ask("graph.select", name="first/matmul")
    state = page["inspector"]
    assert state["summary"].startswith("Multiply the matrix")
    assert state["inputs"]["rows"][0] == {
        "role": "a",
        "name": "x:0",
        "type": "float32[?,2]",
        "known": True,
    }
    assert dict(state["attributes"])["transpose_a"] == "False"
    assert dict(state["facts"])["Line"] == str(s._core.snapshot().nodes["first/matmul"].line)


def test_only_actions_can_be_called(page):
    assert "no action" in page.error("graph.picture")


def test_each_probe_is_an_overlay(s, page, open_page):
    with s.cell("model"):
        y = tf.math.log(tf.negative(v1.placeholder(tf.float32, [], name="x")), name="y")
    feeds = {"x:0": 1.0}
    for result in (s.placement(y, feeds), s.trace(y, feeds), s.find_nan(y, feeds), s.optimize(y)):
        page.widget.overlay = result
        for each in (page, open_page(result)):
            assert each["graph"]["stepper"]["title"] == result._overlay().title
            for position, step in enumerate(result._overlay().steps):
                each.ask("graph.step", position=position)
                assert each["graph"]["stepper"]["title"] == step.title
                assert step.focus in (None, each.widget.selection)
    with s.cell("more"):
        tf.negative(y)
    assert page.widget.overlay is None
    with pytest.raises(tfnb.Error, match="no overlay"):
        page.widget.overlay = "y"


def test_every_panel_describes_every_public_model(shared, open_page):
    manifest = json.loads((shared / "graphs" / "manifest.json").read_text())
    for model in manifest:
        page = open_page(shared / "graphs" / model["path"])
        nodes = list(page.widget._hub.exploration.outline.snapshot)
        assert page["drawing"]["places"] and page["scopes"]["nodes"] == f"{len(nodes):,}"
        assert page["devices"]["requested"] and page["buffer"]["hint"]
        for node in list({n.op: n for n in nodes if n.op != "_Retval"}.values())[-4:]:
            assert page.click(node.name)["name"].startswith(node.name)
            assert page["inspector"]["kind"] == node.op


def test_search_puts_the_very_name_first_and_the_form_hints_at_strings(s, page):
    with s.cell("text"):
        ids = v1.placeholder(tf.string, [None], name="ids")
        with tf.name_scope("RowIds"):
            tf.strings.length(ids, name="length")

    def found(text):
        return [hit["name"] for hit in page.ask("graph.search", text=text)["hits"]]

    assert found("ids") == ["ids", "RowIds/", "RowIds/length"]
    assert found("ids:0")[0] == "ids"
    assert found("row") == ["RowIds/", "RowIds/length"]
    assert '"hint": "some text' in json.dumps(page.click("ids"))


def test_a_node_shows_its_code_and_a_line_its_nodes(s, page):
    with s.cell("code"):
        x = v1.placeholder(tf.float32, name="x")
        y = tf.sin(tf.cos(x, name="a"), name="b")
        tf.exp(y, name="c")
    page.click("c")
    code = page["inspector"]["code"]
    lines = {number: (text.strip(), nodes) for number, text, nodes in code["rows"]}
    assert lines[code["own"]] == ('tf.exp(y, name="c")', 1) and lines[code["own"] - 1][1] == 2
    page.ask("inspector.choose_line", line=code["own"] - 1)
    assert page["graph"]["lit"] == ["n:a", "n:b"]
    page.click("x")
    assert page["graph"]["lit"] is None


def test_a_flush_keeps_its_number(s, page):
    for number in range(52):
        with s.cell():
            tf.constant(number)
        s.flush()
    assert page["buffer"]["flushes"][0]["title"] == "Flush 52"
