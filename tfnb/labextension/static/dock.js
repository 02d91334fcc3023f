// The pane beside a notebook. It holds the kernel's docked explorer, or says how to get one.

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";

function advice(link) {
  if (!link.kernel) return "This notebook has no kernel. Start one, and run its cells.";
  if (link.restarted) return "The kernel has restarted, so the graph is gone. Run the cells again, and the explorer returns.";
  if (link.explorer || !link.isActive) return "Run the cell that holds %load_ext tfnb, and the explorer appears here.";
  return "Waiting for the kernel…";
}

export function makePane({ Panel, Widget }, panel, link) {
  const pane = new Panel();
  const note = new Widget();
  let view = null;
  let shown;
  pane.addClass("tfnb-dock");
  pane.node.tabIndex = -1;
  pane.onActivateRequest = () => pane.node.focus();
  pane.onCloseRequest = () => pane.dispose();
  note.addClass("tfnb-dock-note");
  note.node.role = "status";
  pane.addWidget(note);

  function update() {
    if (link.explorer?.closed) return pane.dispose();
    const model_id = link.explorer?.model;
    if (model_id) link.restarted = false;
    pane.title.label = `Explorer: ${link.context.path.split("/").pop()}`;
    note.node.textContent = advice(link);
    note.setHidden(Boolean(model_id));
    if (model_id === shown) return;
    shown = model_id;
    view?.dispose();
    view = null;
    if (!model_id) return;
    const { rendermime } = panel.content; // the notebook's own, which knows its widgets
    const data = { [WIDGET_VIEW]: { model_id, version_major: 2, version_minor: 0 } };
    view = rendermime.createRenderer(WIDGET_VIEW);
    pane.addWidget(view);
    view.renderModel(rendermime.createModel({ data, trusted: true }));
  }

  if (link.explorer?.closed) link.explorer = null;
  link.wantsExplorer = true;
  link.listeners.add(update);
  panel.disposed.connect(() => pane.dispose());
  pane.disposed.connect(() => {
    link.wantsExplorer = false;
    link.listeners.delete(update);
  });
  update();
  return pane;
}
