// A tensor's elements: the mode, a control for each axis, and the window that the kernel cut.

import { choice, h, iconButton, slider } from "./dom.js";
import { gridPlot, pixelPlot } from "./plots.js";

const MODE_NAMES = { grid: "Grid", table: "Table", heat: "Heat map", image: "Image" };

/** `values` are one value, or several with titles. `scales` holds whether tiles share a scale. */
export function sliceView(kernel, values, scales) {
  const { modes, shape, window: cut, page } = values[0];
  const { mode, roles, start } = cut;
  const show = (changes) => kernel.askLatest("tensors.slice", { mode, roles, start, ...changes });
  const modeButton = (name) =>
    h(
      "button.chip",
      { "aria-pressed": name === mode && "true", onclick: () => show(switched(name)) },
      MODE_NAMES[name],
    );
  // A table and a heat map share their axes; an image and a grid have their own.
  const isPlain = (name) => ["table", "heat"].includes(name);
  const switched = (name) => (isPlain(name) && isPlain(mode) ? { mode: name } : { mode: name, roles: null, start: [0, 0] });

  function setRole(axis, role) {
    const next = roles.map((other) => (other === role && typeof role === "string" ? roles[axis] : other));
    next[axis] = role;
    show({ roles: next, start: typeof role === "string" ? [0, 0] : start });
  }

  function axisRow(role, axis) {
    if (shape[axis] === 1) return null;
    const fixed = typeof role === "number";
    const names = ["index", ...roles.filter((other) => typeof other === "string")];
    const options = names.filter((name) => fixed || name !== "index").map((name) => [name, name]);
    const choose = (name) => setRole(axis, name === "index" ? 0 : name);
    return h(
      ".row.slicer",
      { key: `axis ${axis}`, class: fixed ? "fixed" : "" },
      h("span.muted", {}, `axis ${axis}`),
      choice(`Axis ${axis}`, options, fixed ? "index" : role, choose),
      fixed && slider(`Slide axis ${axis}`, shape[axis] - 1, role, (index) => setRole(axis, index)),
      fixed && numberBox(`Index of axis ${axis}`, role, shape[axis], (index) => setRole(axis, index)),
      fixed && h("span.muted", {}, `of ${shape[axis].toLocaleString("en")}`),
    );
  }

  function pager(name, side, stride, total) {
    const go = (to) => show({ start: start.map((at, i) => (i === side ? Math.max(to, 0) : at)) });
    const atEnd = start[side] + stride >= total;
    return (total > stride || start[side] > 0) && h(
      "span.row",
      {},
      h("span.muted", {}, name),
      iconButton("left", `Previous ${name}s`, () => go(start[side] - stride), { disabled: !start[side] }),
      numberBox(`First ${name}`, start[side], total, go),
      iconButton("right", `Next ${name}s`, () => go(start[side] + stride), { disabled: atEnd }),
    );
  }

  const toTable = (at) => show(mode === "heat" ? { mode: "table", start: at } : {});
  function toTile(index) {
    const inColour = roles.includes("channels") || roles.includes("square");
    show({ mode: inColour ? "image" : "heat", roles: roles.map((role) => (role === "tiles" ? index : role)), start: [0, 0] });
  }

  function picture({ title, type, shape: sizes, window: own, figures }) {
    const drawn = () => {
      if (!sizes.length) return h(".scalar.code", {}, own.cells[0][0]);
      if (own.mode === "grid") return gridPlot(own, scales.same, toTile);
      return own.mode === "table" ? elementTable(own) : pixelPlot(own, toTable);
    };
    const gist = figures.filter(([label]) => !["std", "zeros"].includes(label)).map((pair) => pair.join(" "));
    return h(
      ".stack.picture",
      { key: title || "only" },
      title && h("", {}, h("b.type", {}, title), h("span.muted.small", {}, [type, ...gist].join(" · "))),
      own && drawn(),
      own?.note && h(".muted.small", {}, own.note),
    );
  }

  const pagers = {
    table: () => [pager("row", 0, page[0], cut.extent[0]), pager("column", 1, page[1], cut.extent[1])],
    grid: () => [pager("tile", 0, cut.tiles[2], cut.tiles[1])],
  }[mode]?.();
  const sameScale = h("button.chip", { "aria-pressed": scales.same && "true", onclick: scales.toggle }, "One scale");
  const hasChoices = shape.length > 2 || mode === "grid" || roles.some((role) => typeof role === "number");
  return [
    modes.length > 1 &&
      h(".row.wrap", { key: "modes" }, h(".segments", {}, Object.keys(MODE_NAMES).filter((name) => modes.includes(name)).map(modeButton)), mode === "grid" && sameScale),
    values.map(picture),
    pagers?.some(Boolean) && h(".row.wrap", { key: "pagers" }, pagers),
    hasChoices && h(".axes", { key: "axes" }, roles.map(axisRow)),
  ];
}

export function numberBox(label, value, size, set) {
  function onchange({ target }) {
    target.value = Math.min(Math.max(Math.trunc(Number(target.value)), 0), size - 1);
    set(Number(target.value));
  }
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
