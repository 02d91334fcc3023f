// The graph panel. The kernel folds and lays out; this shows its SVG and reports clicks and keys.

import { makeCamera } from "./camera.js";
import { build, h, hint, iconButton, nameText, nodeLink, patch, slider } from "./dom.js";
import { findingsPanel } from "./findings.js";
import { makeToolbar } from "./toolbar.js";

const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

export function graphPanel(element, kernel, { toolbar, extras }) {
  const stage = build(h(".stage", { tabindex: 0, role: "application", "aria-label": "Graph" }));
  const sheet = build(h(".sheet"));
  const minimap = build(h("canvas.minimap", { hidden: true }));
  const parts = [".controls", ".legend", ".remark", ".stepper", ".tables"];
  const [controls, legend, remark, stepper, tables] = parts.map((name) => build(h(name)));
  const viewport = build(h(".viewport"));
  stage.append(sheet);
  viewport.append(stage, controls, minimap);
  element.append(viewport, legend, remark, stepper, tables);
  findingsPanel(tables, kernel);

  const camera = makeCamera(stage, sheet, minimap);
  const { focusSearch } = makeToolbar(toolbar, kernel, { stage, extras, act });
  let drawing = { places: {}, legend: { entries: [] } };
  let state = { trail: [], actions: [] };
  let anchor = null;
  let revealed = null;

  function act({ action, args }) {
    anchor = state.box;
    stage.focus({ preventScroll: true });
    kernel.ask(action, args);
  }

  function enter(box) {
    anchor = box;
    kernel.ask("graph.enter", { box });
  }

  /** Whether a click is on the + in a closed box's corner, or the − before an open one's title. */
  function onSign({ target, clientX, clientY }) {
    const title = target.closest(".tfnb-header")?.querySelector("text");
    const shape = target.closest(".tfnb-box[data-openable]")?.querySelector(".tfnb-shape");
    if (!title && !shape) return false;
    const { left, right, top } = (title ?? shape).getBoundingClientRect();
    const reach = (20 * sheet.getBoundingClientRect().width) / drawing.width;
    const inset = (title ? left : right) - clientX;
    return clientY - top < reach && inset >= 0 && inset < reach;
  }

  let signClicked = false;
  stage.onclick = (event) => {
    if (camera.dragged() || event.detail > 1) return;
    signClicked = onSign(event);
    const { id, tensor } = event.target.closest("[data-id]")?.dataset ?? {};
    const node = event.target.closest("[data-node]")?.dataset.node;
    if (signClicked) enter(id);
    else if (tensor || node) kernel.ask("graph.select", { name: tensor ?? node });
    else if (event.target.closest(".tfnb-edge")) kernel.ask("graph.select_edge", { edge: id });
    else kernel.ask("graph.select_box", { box: id ?? null });
  };
  stage.ondblclick = (event) => {
    const target = event.target.closest(".tfnb-box, .tfnb-frame");
    const called = event.target.closest(".tfnb-row[data-calls]")?.dataset.calls;
    if (called) kernel.ask("graph.step_into", { function: called });
    else if (target && !signClicked) enter(target.dataset.id);
  };

  /** The nearest box in a direction, preferring one that an edge leads to. */
  function neighbour([dx, dy]) {
    const boxes = [...sheet.querySelectorAll(".tfnb-box")].map((box) => box.dataset.id);
    const centre = (id) => {
      const [left, top, width, height] = drawing.places[id];
      return [left + width / 2, top + (boxes.includes(id) ? height / 2 : 0)];
    };
    if (!(state.box in drawing.places)) {
      const inSight = boxes.filter((id) => camera.sees(drawing.places[id]));
      return inSight.sort((a, b) => centre(a)[1] - centre(b)[1])[0];
    }
    const edges = [...sheet.querySelectorAll(".tfnb-edge")].map(({ dataset: e }) => [e.source, e.target]);
    const joined = new Set(edges.filter((ends) => ends.includes(state.box)).flat());
    const cost = (id) => {
      const [x, y] = centre(id).map((n, axis) => n - centre(state.box)[axis]);
      const [ahead, aside] = [x * dx + y * dy, Math.abs(x * dy + y * dx)];
      return ahead < 10 ? Infinity : (ahead + 3 * aside) * (dy && joined.has(id) ? 0.01 : 1);
    };
    return boxes.filter((id) => cost(id) < Infinity).sort((a, b) => cost(a) - cost(b))[0];
  }

  const keys = {
    "+": () => camera.zoom(1.25),
    "=": () => camera.zoom(1.25),
    "-": () => camera.zoom(0.8),
    f: camera.fit,
    v: () => state.values && kernel.ask("values.switch"),
    "/": focusSearch,
    enter: () => state.box && enter(state.box),
    backspace: () => act({ action: "graph.back" }),
    escape: () => kernel.ask("graph.select_box", { box: null }),
  };
  stage.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [direction, key] = [DIRECTIONS[event.key], event.key.toLowerCase()];
    const action = state.actions.find((one) => one.key === key);
    if (direction && event.shiftKey) camera.pan(-80 * direction[0], -80 * direction[1], true);
    else if (direction) {
      const box = neighbour(direction);
      if (box) kernel.ask("graph.select_box", { box, reveal: true });
    } else if (action) act(action);
    else if (key in keys) keys[key]();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };

  function markSelection() {
    const lit = state.lit && new Set(state.lit);
    for (const part of sheet.querySelectorAll("[data-id]")) {
      const { id, source, target, tensor } = part.dataset;
      const chosen = source ? !!tensor && tensor === state.tensor : id === state.box;
      const ends = source ? [source, target] : [id];
      const faint = !!lit && !part.matches(".tfnb-frame") && !ends.every((end) => lit.has(end));
      part.classList.toggle("tfnb-selected", chosen);
      part.classList.toggle("tx-faint", faint);
    }
    if (state.reveal && state.reveal.serial !== revealed && state.drawing === drawing.serial) {
      revealed = state.reveal.serial;
      if (state.reveal.box in drawing.places) camera.reveal(drawing.places[state.reveal.box]);
    }
  }

  function drawControls() {
    const { title, entries } = drawing.legend;
    const crumb = (label, depth) =>
      h("button.chip", { onclick: () => act({ action: "graph.back", args: { depth } }) }, nameText(label));
    patch(
      controls,
      h(
        ".float.zoom",
        {},
        iconButton("plus", "Zoom in", keys["+"]),
        iconButton("minus", "Zoom out", keys["-"]),
        iconButton("fit", "Fit", camera.fit),
      ),
      state.trail.length > 1 &&
        h("nav.float.trail", {}, state.trail.map((label, i) => [i > 0 && "›", crumb(label, i)])),
      state.empty && hint(state.empty),
    );
    const entry = ([label, colour]) => h("span", {}, h("span.swatch", { style: `background:${colour}` }), label);
    patch(legend, entries.length > 0 && [title && h("b", {}, title), entries.map(entry)]);
  }

  function drawRemark({ text, unfed }) {
    patch(
      remark,
      h("span.grow.clipped", { title: text }, text),
      unfed.length > 0 && ["To see the rest, feed", unfed.map((name) => nodeLink(kernel, name))],
      iconButton("refresh", "Fetch the edges' values again", () => kernel.ask("values.refresh")),
    );
  }

  function drawStepper({ title, position, last, action, close }) {
    const go = (to) => kernel.askLatest(action, { position: Math.min(Math.max(to, 0), last) });
    const stepping = last >= 0 && [
      iconButton("left", "Previous step", () => go((position ?? 1) - 1)),
      slider("Step", last, position ?? 0, go),
      iconButton("right", "Next step", () => go((position ?? -1) + 1)),
      h("span.muted.count", {}, `${position === null ? "–" : position + 1} / ${last + 1}`),
    ];
    const leave = close && iconButton("close", close.label, () => kernel.ask(close.action, close.args));
    patch(stepper, h("span.caption", { title }, title), stepping, leave);
  }

  kernel.watch("drawing", (next) => {
    if (next.svg !== drawing.svg) sheet.innerHTML = next.svg; // tfnb's renderer escapes all text
    drawing = next;
    camera.show(next, anchor);
    anchor = null;
    markSelection();
    drawControls();
  });
  kernel.watch("graph", (next) => {
    state = next;
    sheet.hidden = !!next.empty;
    next.values?.on ? drawRemark(next.values) : patch(remark);
    next.stepper ? drawStepper(next.stepper) : patch(stepper);
    markSelection();
    drawControls();
  });
}
