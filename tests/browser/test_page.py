"""The saved HTML page, opened from disk."""

import tensorflow as tf
from playwright.sync_api import expect

import tfnb
from tests.view.graphs import chain, graph_def, placeholder


def visit(lab, picture, path):
    page = lab.browser.new_page(viewport={"width": 1280, "height": 800})
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda r: r.url.startswith("file:") or page.problems.append(r.url))
    page.goto(picture.save(path).as_uri())
    return page


def test_scopes_open_and_their_names_stay_text(lab, tmp_path):
    names = ["<img src=x>", 'say "$hi"', "back\\slash", *"defghij"]
    source = chain(100, ("Sin", "Cos"), lambda i: f"{names[i // 10]}/")
    with visit(lab, tfnb.show(source), tmp_path / "a.html") as page:
        for index, name in enumerate(names[:3]):
            page.locator(".tfnb-box.opens").nth(index).click()
            expect(page.locator("nav a").last).to_have_text(name)
            expect(page.locator(f"[data-node$='Sin_{10 * index}']")).to_be_visible()
            page.keyboard.press("Escape")
            expect(page.locator("nav a")).to_have_count(1)
        assert not page.locator("img").count() and not page.problems


def test_each_branch_of_a_cond_opens(lab, tmp_path):
    def build():
        x = placeholder(shape=())
        tf.cond(x > 0, lambda: tf.sin(x), lambda: tf.cos(x))

    with visit(lab, tfnb.show(graph_def(build)), tmp_path / "a.html") as page:
        for branch, op in (("true", "Sin"), ("false", "Cos")):
            page.locator(f".tfnb-row.opens[data-calls*='{branch}']").click()
            expect(page.locator(f"[data-node$='{op}']")).to_be_visible()
            page.go_back()
        assert not page.problems
