"""The saved HTML page, opened from disk."""

import json
import os
import shutil
import subprocess
import threading

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import expect

import tfnb
from tests.view.graphs import chain, graph_def, placeholder
from tests.view.models import five_layers

# Playwright drives only its own build of Firefox, so there the page reports on itself.
SEARCH_AND_REPORT = """<script type="module">
const until = async (find) => find() || (await new Promise(requestAnimationFrame), until(find));
const box = await until(() => document.querySelector("[aria-label=Search]"));
box.value = "conv/Relu";
box.dispatchEvent(new Event("input", { bubbles: true }));
(await until(() => document.querySelector(".tx-hit"))).click();
const canvas = await until(() => document.querySelector(".tx-page canvas"));
const selected = await until(() => document.querySelector(".tfnb-selected[data-node]"));
dump(`REPORT ${JSON.stringify([selected.dataset.node, canvas.width > 0, location.hash])}\\n`);
</script>"""
FIREFOX_SETTINGS = {
    "browser.dom.window.dump.enabled": True,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


def visit(lab, path, end="", **options):
    page = lab.browser.new_page(viewport={"width": 1024, "height": 800}, **options)
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda r: r.url.startswith("file:") or page.problems.append(r.url))
    page.goto(path.as_uri() + end)
    return page


def find(page, text):
    page.get_by_label("Search").fill(text)
    page.keyboard.press("Enter")


def selected(page):
    return page.locator(".tfnb-selected[data-kind]")


@pytest.fixture(scope="module")
def with_values(tmp_path_factory):
    model, batch = five_layers(), np.random.default_rng(0).random((1, 12, 12, 1), "float32")
    path = tmp_path_factory.mktemp("page") / "net.html"
    return tfnb.show(model, inputs=batch).save(path, values=True), model(batch).numpy()


def test_scopes_open_and_their_names_stay_text(lab, tmp_path):
    names = ["<img src=x>", 'say "$hi"', "back\\slash", *"defghij"]
    source = chain(100, ("Sin", "Cos"), lambda i: f"{names[i // 10]}/")
    with visit(lab, tfnb.show(source).save(tmp_path / "a.html")) as page:
        for index, name in enumerate(names[:3]):
            page.locator(".tfnb-box[data-kind=scope]").nth(index).dblclick()
            expect(page.locator(".tx-trail")).to_contain_text(name)
            expect(page.locator(f"[data-node$='Sin_{10 * index}']")).to_be_visible()
            page.go_back()
        assert not page.locator("img").count() and not page.problems


def test_search_finds_every_copy_and_the_address_leads_to_it(lab, tmp_path):
    def build():
        x = placeholder(shape=(None, 4))
        for number in range(40):
            with tf.name_scope(f"block{number}"):
                x = tf.nn.relu(tf.matmul(x, tf.eye(4), transpose_b=True))

    path = tfnb.show(graph_def(build)).save(tmp_path / "a.html")
    with visit(lab, path, color_scheme="dark") as page:
        page.get_by_label("Search").fill("op:Relu")
        expect(page.locator(".tx-hit")).to_have_count(40)
        find(page, "block27/MatMul")
        expect(selected(page)).to_have_attribute("data-node", "block27/MatMul")
        expect(page.locator(".tx-page:visible")).to_contain_text(
            "transpose_btrue", ignore_case=True
        )
        expect(page.get_by_role("tab", name="Tensors")).to_have_count(0)
        assert page.url.endswith("#node=block27/MatMul")
        page.goto(path.as_uri() + "#node=block39/Relu")
        expect(selected(page)).to_have_attribute("data-node", "block39/Relu")
        expect(selected(page)).to_be_in_viewport()
        ink = selected(page).locator("text").first.evaluate("e => getComputedStyle(e).fill")
        assert int(ink[4:].split(",")[0]) > 128
        before = page.locator(".tx-sheet").get_attribute("style")
        page.get_by_role("button", name="Zoom in").click()
        expect(page.locator(".tx-sheet")).not_to_have_attribute("style", before)
        assert not page.problems


def test_a_diffs_page_has_its_table_and_marks(lab, tmp_path):
    a, b = (graph_def(lambda f=f: f(placeholder(), name="y")) for f in (tf.sin, tf.cos))
    with visit(lab, tfnb.diff(a, b).save(tmp_path / "a.html")) as page:
        expect(page.locator(".tx-legend")).to_contain_text("changed")
        page.locator("tbody tr", has_text="Cos").click()
        expect(selected(page)).to_have_attribute("data-node", "y")
        assert not page.problems


def test_a_click_gives_the_value_of_the_run(lab, with_values):
    path, expected = with_values
    with visit(lab, path) as page:
        page.locator(".tfnb-box[data-id='s:net/out']").click()
        cells = page.locator(".tx-page:visible td")
        expect(cells).to_have_count(3)
        np.testing.assert_allclose([*map(float, cells.all_inner_texts())], expected[0], rtol=1e-3)
        assert not page.problems


def test_it_opens_in_firefox(with_values, tmp_path):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    if firefox is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Firefox is not on PATH")
    path = tmp_path / "a.html"
    path.write_text(with_values[0].read_text().replace("</body>", SEARCH_AND_REPORT + "</body>"))
    settings = (f"user_pref({json.dumps([*pair])[1:-1]});" for pair in FIREFOX_SETTINGS.items())
    (tmp_path / "user.js").write_text("\n".join(settings))
    command = [firefox, "--headless", "--offline", "--no-remote", "--profile", tmp_path, path]
    environment = os.environ | {"HOME": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as browser:
        limit = threading.Timer(90, browser.kill)
        limit.start()
        report = next((line[7:] for line in browser.stdout if line.startswith("REPORT ")), "null")
        limit.cancel()
        browser.terminate()
    assert json.loads(report) == ["net/conv/Relu", True, "#node=net/conv/Relu"]
