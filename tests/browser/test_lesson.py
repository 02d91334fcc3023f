import shutil

from playwright.sync_api import expect

from tests.rerun_lessons import LESSONS

FIRST = LESSONS[0].name


def take_the_first_lesson(notebook):
    """Run All, use the explorer, and solve an exercise."""
    cells = notebook.run_all()

    def cell(start):
        return next(i for i, cell in enumerate(cells) if cell["source"].startswith(start))

    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert not [out for out in outputs if out["output_type"] in ("error", "stream")]
    picture = notebook.output(cell("%%graph model")).locator("img")
    assert picture.evaluate("image => image.naturalWidth") > 100
    expect(notebook.output(cell("training_set"))).to_contain_text("200 of 200 steps")
    expect(notebook.output(cell("%fetch accuracy"))).to_contain_text("0.9")

    explorer = notebook.output(cell("tfnb.explore()"))
    explorer.get_by_label("Search").fill("area")
    notebook.page.keyboard.press("Enter")
    explorer.locator(".tfnb-box[data-id='n:area']").click()
    panel = explorer.locator(".tx-page:visible")
    expect(panel.get_by_text("60.0")).to_be_visible()  # from the lesson's feeds
    panel.get_by_title("Change the feeds").click()
    panel.get_by_label("Feed a:0").select_option("typed")
    panel.get_by_label("Value of a:0").fill("3.5")
    panel.get_by_role("button", name="Fetch", exact=True).click()
    expect(panel.get_by_text("42.0")).to_be_visible()

    exercise = cell("%%graph exercise_hypotenuse")
    expect(notebook.output(exercise + 1)).to_contain_text("Not yet")
    notebook.edit(exercise, '%%graph exercise_hypotenuse\ntf.sqrt(a*a + b*b, name="hypotenuse");')
    notebook.run(exercise)
    expect(notebook.run(exercise + 1)).to_contain_text("Solved")
    expect(notebook.run(cell("%fetch accuracy"))).to_contain_text("0.9")
    assert not notebook.errors


def test_the_first_lesson_shows_its_pictures_with_no_kernel_and_no_trust(lab):
    shutil.copy(LESSONS[0], lab.root / "unread.ipynb")
    notebook = lab.open("unread.ipynb", kernel=False)
    pictures = notebook.page.locator(".jp-OutputArea img")
    expect(pictures).to_have_count(8)
    assert all(pictures.evaluate_all("images => images.map(image => image.naturalWidth > 50)"))
    notebook.close()


def test_the_first_lesson_works(lab):
    shutil.copy(LESSONS[0], lab.root)
    notebook = lab.open(FIRST)
    take_the_first_lesson(notebook)
    notebook.close()
