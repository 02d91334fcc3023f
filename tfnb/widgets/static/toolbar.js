// The bar over the graph: search, what can be done with the selection, colour, saving and the list of keys.

import { choice, facts, h, icon, iconButton, nameText, patch } from "./dom.js";
import { bytesOf } from "./kernel.js";

const FORMATS = { svg: "SVG", png: "PNG", dot: "DOT", html: "HTML page", values: "HTML page with values" };
const SHORTCUTS = [
  ["Arrows", "select the next box"],
  ["Shift + arrows", "pan (or drag, or scroll)"],
  ["+  −  F", "zoom (or Ctrl + scroll), fit"],
  ["Enter", "open, close or step in"],
  ["Backspace", "go back"],
  ["A  C  N  H", "ancestors, consumers, neighbours, hide dead nodes"],
  ["V", "values on the edges"],
  ["/", "search"],
  ["Escape", "clear the selection"],
];

export function makeToolbar(element, kernel, { stage, extras, act }) {
  let state = { colours: [], actions: [] };
  let found = null; // {hits, total}
  let active = 0;
  let menu = null;
  let pickOnArrival = false;

  function search(text) {
    kernel.askLatest("graph.search", { text }, (reply) => {
      [found, active, menu] = [text.trim() ? reply : null, 0, null];
      pickOnArrival ? pick(0) : draw();
    });
    if (found) found.outdated = true;
  }

  function pick(index) {
    const hit = found?.hits[index];
    pickOnArrival = false;
    if (hit) {
      kernel.ask("graph.select", { name: hit.name, reveal: true });
      found = null;
      stage.focus({ preventScroll: true });
    }
    draw();
  }

  function onSearchKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && found?.hits.length) {
      event.preventDefault();
      active = (active + step + found.hits.length) % found.hits.length;
      draw();
      element.querySelector(".tx-hit.tx-on").scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" && found && !found.outdated) {
      pick(active);
    } else if (event.key === "Enter") {
      pickOnArrival = true;
      search(event.target.value);
    } else if (event.key === "Escape") {
      stage.focus({ preventScroll: true });
    }
  }

  async function save(format) {
    toggle(null);
    const reply = await kernel.ask("graph.export", { format });
    if (!reply) return;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([bytesOf(reply.buffers[0])]));
    link.download = reply.name;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }

  function toggle(name) {
    [menu, found] = [menu === name ? null : name, null];
    draw();
  }

  const popup = (side, ...content) =>
    h(`.popup.${side}`, { onmousedown: (event) => event.preventDefault() }, content);

  const hitRow = ({ name, op }, index) =>
    h(
      ".hit",
      { class: index === active ? "on" : "", role: "option", onclick: () => pick(index) },
      nameText(name),
      h("span.muted", {}, op),
    );

  const actionButton = (one) =>
    h("button.chip", { title: one.help, "aria-pressed": one.on && "true", onclick: () => act(one) }, one.label);

  function draw() {
    const setColour = (colour) => kernel.ask("graph.colour", { colour });
    const formats = Object.entries(FORMATS).filter(([id]) => id !== "values" || state.runs);
    patch(
      element,
      h(
        ".search",
        {},
        icon("search"),
        h("input", {
          type: "search",
          placeholder: "Name, op or /regex/",
          "aria-label": "Search",
          spellcheck: "false",
          oninput: (event) => search(event.target.value),
          onkeydown: onSearchKey,
        }),
        found && popup("left", found.hits.map(hitRow), h(".muted.total", {}, found.summary)),
      ),
      h(".title.grow", { title: state.title }, h("b", {}, state.title), h("span.muted", {}, state.summary)),
      state.aspects?.length > 1 && choice("Signature or graph", state.aspects, state.aspect, (name) => kernel.ask("graph.aspect", { name })),
      h(".actions", {}, state.actions.map(actionButton)),
      state.values &&
        h(
          "button.chip.switch",
          { title: "Show a value on every edge (V)", "aria-pressed": state.values.on && "true", onclick: () => kernel.ask("values.switch") },
          "Values",
        ),
      !state.saved && [
        h("label.muted", {}, "Colour", choice("Colour", state.colours, state.colour, setColour)),
        iconButton("collapse", "Close all scopes", () => kernel.ask("graph.close_all")),
        iconButton("save", "Save", () => toggle("save")),
      ],
      iconButton("keys", "Keys", () => toggle("keys")),
      extras,
      menu === "save" &&
        popup("right", formats.map(([id, text]) => h("button.hit", { onclick: () => save(id) }, text))),
      menu === "keys" && popup("right.padded", facts(SHORTCUTS.filter(([keys]) => !state.saved || !/^(A |V$)/.test(keys)))),
    );
  }

  element.addEventListener("focusout", (event) => {
    if ((menu || found) && !element.contains(event.relatedTarget)) toggle(null);
  });
  kernel.watch("graph", (next) => {
    state = next;
    draw();
  });
  return { focusSearch: () => element.querySelector("input").select() };
}
