"""After any history of edits, a refresh gives what a fresh Run All gives, with the same weights."""

import os
import random
import re
from collections import Counter

import keras
import numpy as np
import pytest

import tfnb
from tests.notebook import styles
from tests.notebook.page import Page

FIRST = int(os.environ.get("TFNB_FIRST_HISTORY", 0))
HISTORIES = int(os.environ.get("TFNB_HISTORIES", 8))
BATCH = np.linspace(-2, 1, 12, dtype="f4").reshape(3, 4)


class History:
    def __init__(self, run, seed, folder):
        self.run, self.draw, self.folder = run, random.Random(seed), folder
        self.style = styles.STYLES[seed % len(styles.STYLES)](self.draw)
        self.has_extension = self.draw.random() < 0.8
        texts = [styles.SETUP, *self.style.cells(), styles.TRAINING, styles.LOOP]
        self.page = Page(run, texts, self.has_extension)
        self.story, self.said, self.edited = [], "", set()
        run.ipython.display_formatter.formatters["text/html"].enabled = False  # drawing is slow
        self.page.run_all()

    @property
    def texts(self):
        return [cell["text"] for cell in self.page.cells]

    def __str__(self):
        return "\n\n".join([*self.texts[1:], *self.story, self.said])

    def run_cell(self, index):
        self.story.append(f"ran {index}")
        self.said += self.page.run(index) + "\n"

    def move(self):
        """A cell changes once between refreshes, or nobody could tell which layer is which."""
        draw, page, style = self.draw, self.page, self.style
        blocks = [i for i, text in enumerate(self.texts) if style.is_block(text)]
        moves = [
            "setting",
            "setting",
            "rerun",
            "swap",
            "add line",
            "drop line",
            "rename",
            "comment",
        ]
        moves += ["insert", "delete", "drag", "split", "merge"] * self.has_extension
        move = draw.choice(moves)
        anywhere = move in ("setting", "rerun", "comment")
        index = draw.randrange(1, len(page.cells) - 1) if anywhere else draw.choice(blocks)
        if move == "swap" and isinstance(style, styles.TwoModels):
            index = next(i for i, text in enumerate(self.texts) if "actor =" in text)
        cell = page.cells[index]
        if cell["id"] in self.edited:
            return
        self.story.append(f"{move} {index}, which was:\n{cell['text']}")
        self.edited.add(cell["id"])
        header, *lines = cell["text"].split("\n")
        if move == "setting":
            cell["text"] = styles.change_a_setting(draw, cell["text"])
        elif move == "comment" and not style.is_block(cell["text"]):
            cell["text"] += "\n# a note"
        elif move == "swap" and len({re.sub(r"#\d+", "", line) for line in lines}) == len(lines):
            cell["text"] = "\n".join([header, *lines[::-1]])
        elif move == "add line":
            lines.insert(draw.randint(0, len(lines)), style.layer())
            cell["text"] = "\n".join([header, *lines])
        elif move == "drop line" and len(lines) > 1:
            del lines[draw.randrange(len(lines))]
            cell["text"] = "\n".join([header, *lines])
        elif move == "rename":
            cell["text"] = "\n".join([style.new_header(), *lines])
        elif move == "insert":
            page.insert(index, style.block())
        elif move == "delete" and len(blocks) > 1:
            page.delete(index)
            return
        elif move == "drag":
            page.cells.insert(index := draw.choice(blocks), page.cells.pop(page.cells.index(cell)))
        elif move == "split" and len(lines) > 1:
            page.split(index, f"{header}\n{lines[0]}", "\n".join([style.new_header(), *lines[1:]]))
        elif (
            move == "merge"
            and index + 1 in blocks
            and page.cells[index + 1]["id"] not in self.edited
        ):
            cell["text"] += "\n" + page.delete(index + 1)["text"].partition("\n")[2]
        self.edited.add(page.cells[index]["id"])
        can_run = move != "drag" and "reopened" not in self.story[-4:]
        if not self.has_extension or (can_run and draw.random() < 0.5):
            self.run_cell(index)

    def reopen(self):
        """Save, restart the kernel, run the first cell, and open the file."""
        path = str(self.folder / "saved.tfnb")
        tfnb.current().save(path)
        self.run("%unload_ext tfnb")
        tfnb.current().close()
        self.run.ipython.reset()
        self.page.run(0)
        self.page.execute(f"s = tfnb.Session.open({path!r})")
        self.story.append("reopened")
        assert self.page.marks(), self
        if not self.has_extension:
            self.page.run_all()

    def refresh(self):
        by_button = self.has_extension and self.draw.random() < 0.5
        self.story.append("button" if by_button else "refresh")
        self.said += self.page.press_button() if by_button else self.page.refresh()
        self.edited.clear()

    def kernels(self):
        """By the number in each Dense layer's comment."""
        found = {id(x): x for m in self.run.names["models"] for x in dense_layers(m)}
        values = [layer.kernel for layer in found.values()]
        return dict(
            zip(self.style.layer_numbers(self.texts), tfnb.current().run(values), strict=True)
        )


def dense_layers(model):
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from dense_layers(layer)
        elif isinstance(layer, keras.layers.Dense):
            yield layer


def config_of(layer):
    """Without the names that Keras generates, which stay with their cells."""
    if isinstance(layer, keras.Model):
        return type(layer).__name__, layer.trainable, [config_of(x) for x in layer.layers]
    return {**layer.get_config(), "name": re.sub(r"_\d+$", "", layer.name)}


def structure(session):
    """The graph's nodes, each by its op, its attributes and all that leads to it."""
    nodes = {node.name: node for node in session.as_graph_def().node}
    initial = {name for name in nodes if re.search(r"/Initializer/|/initial_value$", name)}
    known = {}

    def shape_of(name):
        if name not in known:
            node = nodes[name]
            skipped = (
                "shared_name",
                "debug_name",
                "_class",
                "_keras_layers",  # which holds names
                "_gradient_op_type",
                *["value"] * (name in initial),
            )
            attrs = [
                (k, v.SerializeToString()) for k, v in sorted(node.attr.items()) if k not in skipped
            ]
            sources = [(shape_of(re.sub(r"^\^|:\d+$", "", i)), i[0] == "^") for i in node.input]
            ordered = [x for x in sources if not x[1]] + sorted(x for x in sources if x[1])
            known[name] = hash(repr((node.op, attrs, ordered)))
        return known[name]

    return Counter((node.op, shape_of(name)) for name, node in nodes.items())


def variables(names):
    return [v for owner in (*names["models"], names["optimizer"]) for v in owner.variables]


def two_losses(session, names):
    feeds = {names["inputs"]: BATCH}
    return [session.run([names["loss"], names["step"]], feeds)[0] for _ in range(2)]


def assert_is_a_fresh_run_all(history):
    s, live, fresh = tfnb.current(), history.run.names, {}
    with tfnb.Session() as first:
        exec(styles.SETUP.partition("\n")[2], fresh)
        for text in history.texts[1:-1]:
            if text.startswith("%%graph"):
                with first.cell():
                    exec(text.partition("\n")[2], fresh)
            else:
                exec(text, fresh)
        assert list(map(config_of, live["models"])) == list(map(config_of, fresh["models"])), str(
            history
        )
        assert structure(s) == structure(first), str(history)
        for theirs, value in zip(variables(fresh), s.run(variables(live)), strict=True):
            first.assign(theirs, value)
        want = two_losses(first, fresh)
    np.testing.assert_allclose(two_losses(s, live), want, rtol=1e-5, err_msg=str(history))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + HISTORIES))
def test_a_refresh_gives_a_fresh_run_all_with_the_trained_weights(run, tmp_path, seed):
    history = History(run, seed, tmp_path)
    page, draw = history.page, history.draw
    for _ in range(2):
        assert not tfnb.current().stale and not (history.has_extension and page.marks()), str(
            history
        )
        trained, history.said = history.kernels(), ""
        if history.has_extension and draw.random() < 0.25:
            history.reopen()
        for _ in range(draw.randint(1, 3)):
            history.move()
        if page.marks() if history.has_extension else tfnb.current().stale:
            history.refresh()
        history.edited.clear()
        assert not tfnb.current().stale and not (history.has_extension and page.marks()), str(
            history
        )
        kernels = history.kernels()
        for number, kernel in kernels.items():
            had = {n for n, value in trained.items() if np.array_equal(value, kernel)}
            if number not in trained:  # it may take the place of one that has just been deleted
                assert had.isdisjoint(kernels), str(history)
            elif had != {number}:
                assert not had and "any of several" in history.said, (number, had, str(history))
        assert_is_a_fresh_run_all(history)
