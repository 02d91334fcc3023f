// A tensor's elements: the mode, a control for each axis, and the window that the kernel cut.

import { choice, h, iconButton, slider } from "./dom.js";
import { pixelPlot } from "./plots.js";

const MODE_NAMES = { table: "Table", heat: "Heat map", image: "Image" };

export function sliceView(kernel, { modes, shape, window: cut, page }) {
  const { mode, roles, start } = cut;
  const show = (changes) => kernel.askLatest("tensors.slice", { mode, roles, start, ...changes });
  const modeButton = (name) =>
    h(
      "button.chip",
      { "aria-pressed": name === mode && "true", onclick: () => show(switched(name)) },
      MODE_NAMES[name],
    );
  // A table and a heat map share their axes; an image has its own.
  const switched = (name) => ({ mode: name, roles: [name, mode].includes("image") ? null : roles });

  function setRole(axis, role) {
    const next = roles.map((other) => (other === role && typeof role === "string" ? roles[axis] : other));
    next[axis] = role;
    show({ roles: next, start: typeof role === "string" ? [0, 0] : start });
  }

  function axisRow(role, axis) {
    const fixed = typeof role === "number";
    const names = ["index", ...roles.filter((other) => typeof other === "string")];
    const options = names.filter((name) => fixed || name !== "index").map((name) => [name, name]);
    const choose = (name) => setRole(axis, name === "index" ? 0 : name);
    return h(
      ".row.slicer",
      {},
      h("span.muted", {}, `axis ${axis}`),
      choice(`Axis ${axis}`, options, fixed ? "index" : role, choose),
      fixed && shape[axis] > 1
        ? slider(`Slide axis ${axis}`, shape[axis] - 1, role, (index) => setRole(axis, index))
        : h("span.grow"),
      fixed && numberBox(`Index of axis ${axis}`, role, shape[axis], (index) => setRole(axis, index)),
      h("span.muted", {}, `${fixed ? "of " : ""}${shape[axis].toLocaleString("en")}`),
    );
  }

  function pager(name, side) {
    const go = (to) => show({ start: start.map((at, i) => (i === side ? Math.max(to, 0) : at)) });
    const atEnd = start[side] + page[side] >= cut.extent[side];
    return h(
      "span.row",
      {},
      h("span.muted", {}, name),
      iconButton("left", `Previous ${name}s`, () => go(start[side] - page[side]), { disabled: !start[side] }),
      numberBox(`First ${name}`, start[side], cut.extent[side], go),
      iconButton("right", `Next ${name}s`, () => go(start[side] + page[side]), { disabled: atEnd }),
    );
  }

  const paged = (side) => mode === "table" && (cut.extent[side] > page[side] || start[side] > 0);
  const toTable = (at) => show(mode === "heat" ? { mode: "table", start: at } : {});
  if (!shape.length) return h(".scalar.code", {}, cut.cells[0][0]);
  return [
    modes.length > 1 && h(".segments", {}, Object.keys(MODE_NAMES).filter((name) => modes.includes(name)).map(modeButton)),
    mode === "table" ? elementTable(cut) : pixelPlot(cut, toTable),
    cut.note && h(".muted", {}, cut.note),
    (paged(0) || paged(1)) && h(".row.wrap", {}, paged(0) && pager("row", 0), paged(1) && pager("column", 1)),
    (shape.length > 2 || roles.some((role) => typeof role === "number")) && h("", {}, roles.map(axisRow)),
  ];
}

function numberBox(label, value, size, set) {
  const onchange = (event) => set(Math.trunc(Number(event.target.value)));
  const style = `width:${String(size).length + 4}ch`;
  return h("input", { type: "number", "aria-label": label, min: 0, max: size - 1, value, style, onchange });
}

function elementTable({ cells, labels, start, extent }) {
  const single = extent[0] * extent[1] === 1;
  // A click swaps the short text for the exact one, ready to copy.
  const onclick = ({ target }) => target.matches("td") && (target.firstChild.data = target.title);
  const cell = (text, row, column) =>
    h("td", { title: text, class: /^-?(nan|inf)$/.test(text) ? "alarm" : "" }, single ? text : labels[row][column]);
  const line = (texts, row) =>
    h("tr", {}, h("th", {}, start[0] + row), texts.map((text, column) => cell(text, row, column)));
  const head = extent[1] > 1 && h("tr", {}, h("th"), cells[0].map((_, column) => h("th", {}, start[1] + column)));
  return h(".elements", { onclick }, h("table.code", {}, h("thead", {}, head), h("tbody", {}, cells.map(line))));
}
