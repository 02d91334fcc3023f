// Marks in the margin, on the cells that need a run.

const TIPS = {
  stale: "Stale: something that this cell uses has changed since it ran.",
  edited: "Edited: the graph still holds what this cell said when it last ran.",
  unrun: "Not run: the graph does not hold this cell yet.",
};

/** A cell keeps its outer node while it is scrolled out of the page, so the mark goes there. */
export function drawMarks(notebook, due) {
  for (const { model, node } of notebook.widgets) {
    const reason = due.get(model?.id);
    if (node.dataset.tfnb === reason) continue;
    node.querySelector(":scope > .tfnb-mark")?.remove();
    delete node.dataset.tfnb;
    if (!reason) continue;
    node.dataset.tfnb = reason;
    const mark = { className: "tfnb-mark", title: TIPS[reason], role: "img", ariaLabel: TIPS[reason] };
    node.append(Object.assign(document.createElement("div"), mark));
  }
}
