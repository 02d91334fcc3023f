// Marks in the margin, on the cells that need a run.

const TIPS = {
  stale: "Stale: something that this cell uses has changed since it ran.",
  edited: "Edited: the graph still holds what this cell said when it last ran.",
  unrun: "Not run: the graph lacks what this cell would give it.",
  headless: "Split from a graph cell: add %%graph as its first line, or its nodes stay out of the graph.",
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
