// Lays out the panels that a widget names: all of them for the explorer, or one alone.

import { build, h, iconButton, patch } from "./dom.js";
import { graphPanel } from "./graph.js";
import { connect } from "./kernel.js";
import { bufferPanel, devicesPanel, inspectorPanel, scopesPanel } from "./panels.js";
import { tensorsPanel } from "./tensors.js";

const SIDE_PANELS = {
  tensors: ["Tensors", tensorsPanel],
  inspector: ["Inspector", inspectorPanel],
  scopes: ["Scopes", scopesPanel],
  buffer: ["Buffer", bufferPanel],
  devices: ["Devices", devicesPanel],
};

function sidebar(root, names, kernel) {
  const side = build(h(".side"));
  const tabs = build(h(".tabs", { role: "tablist" }));
  const pages = names.map((name) => build(h(`.page.${name}`, { role: "tabpanel" })));
  side.append(...(names.length > 1 ? [splitter(root, side), tabs] : []), ...pages);
  names.forEach((name, i) => SIDE_PANELS[name][1](pages[i], kernel));

  function show(current) {
    const tab = (name) => {
      const onclick = () => kernel.ask("show", { tab: name }) && show(name);
      const props = { role: "tab", "aria-selected": String(name === current), onclick };
      return h("button.tab", props, SIDE_PANELS[name][0]);
    };
    patch(tabs, names.map(tab));
    pages.forEach((page, i) => (page.hidden = names[i] !== current));
  }
  kernel.watch("tab", show);
  return side;
}

function splitter(root, side) {
  function onpointermove(event) {
    if (!event.target.hasPointerCapture(event.pointerId)) return;
    const { right, bottom, width } = side.getBoundingClientRect();
    const set = (name, size, least, most) => root.style.setProperty(name, `${Math.min(Math.max(size, least), most)}px`);
    if (width >= root.clientWidth) set("--below", bottom - event.clientY, 100, root.clientHeight - 160);
    else set("--side", right - event.clientX, 280, root.clientWidth - 200);
  }
  const onpointerdown = (event) => event.target.setPointerCapture(event.pointerId);
  return build(h(".splitter", { onpointerdown, onpointermove }));
}

function renderWidget({ model, el }) {
  const panels = model.get("_panels");
  const sidePanels = panels.filter((name) => name in SIDE_PANELS);
  // The attribute keeps JupyterLab's own shortcuts ("a" adds a cell) out of the widget.
  const root = build(h(".explorer", { "data-lm-suppress-shortcuts": "true" }));
  const [body, toast, status] = [".body", ".toast", ".status"].map((name) => build(h(name)));
  status.textContent = "Waiting for the kernel…";
  const kernel = connect(model, {
    onBusy: (busy) => root.setAttribute("aria-busy", busy),
    onGone: () => {
      root.inert = true;
      root.classList.add("tx-gone");
      status.textContent = "The kernel has restarted. Run the cells again, and then this one.";
    },
    onError: (error) =>
      patch(
        toast,
        error &&
          h(".notice.error.row", { role: "alert" }, h("span.grow", {}, error), iconButton("close", "Dismiss", () => patch(toast))),
      ),
  });

  // Told of the focus, JupyterLab would activate the cell and move the focus there.
  root.addEventListener("focusin", (event) => event.stopPropagation());
  // Its shortcuts for whatever has the focus match before the attribute above is reached.
  root.addEventListener("keydown", (event) => event.stopPropagation());
  root.append(body, toast, status);
  el.append(root);
  if (panels.includes("graph")) {
    const [toolbar, graph] = [build(h(".toolbar")), build(h(".graph"))];
    const fullScreen = () => (document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen());
    const extras = [
      sidePanels.length > 0 && iconButton("sidebar", "Show or hide the panels", () => root.classList.toggle("tx-wide")),
      document.fullscreenEnabled && iconButton("expand", "Full screen", fullScreen),
    ];
    root.prepend(toolbar);
    body.append(graph);
    root.classList.add("tx-tall");
    graphPanel(graph, kernel, { toolbar, extras });
  }
  if (sidePanels.length) body.append(sidebar(root, sidePanels, kernel));
  kernel.tell("appear");
  return () => {
    kernel.close();
    if (!root.inert) kernel.tell("vanish");
  };
}

export default { render: renderWidget };
