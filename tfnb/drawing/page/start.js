// Opens the page: the explorer's `renderWidget`, on a model whose kernel is in the page too.

import { makeKernel, unpacked } from "./kernel.js";

const gzipped = new Blob([unpacked(document.getElementById("data").text)]).stream();
const data = await new Response(gzipped.pipeThrough(new DecompressionStream("gzip"))).json();
const { states, actions, address, visit } = makeKernel(data);
const fixed = { panels: ["graph", data.run && "tensors", "inspector"].filter(Boolean), tab: data.run ? "tensors" : "inspector" };
const listeners = [];
let shown = null;

const emit = (event, ...parts) => listeners.forEach(([name, listener]) => name === event && listener(...parts));

function publish() {
  if (shown !== (shown = states.drawing())) emit("change:_drawing");
  for (const name of ["graph", "findings", ...fixed.panels.slice(1)]) emit(`change:_${name}`);
}

async function answer({ id, action, args }) {
  const before = states.drawing();
  try {
    const reply = await actions[action]?.(args);
    // The back button returns to the sheet before, and the address always leads to the selection.
    history[states.drawing() === before ? "replaceState" : "pushState"](null, "", `#${address()}`);
    publish();
    emit("msg:custom", { id, reply });
  } catch (error) {
    emit("msg:custom", { id, error: error.message });
  }
}

function follow() {
  try {
    visit(location.hash.slice(1) || (data.focus ? `node=${encodeURIComponent(data.focus)}` : ""));
  } catch (error) {
    document.querySelector(".tx-toast").append(Object.assign(document.createElement("div"), { className: "tx-notice tx-error", role: "alert", textContent: error.message }));
  }
  publish();
}

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => (document.body.dataset.jpThemeLight = !dark.matches);
dark.onchange();
const model = {
  get: (trait) => fixed[trait.slice(1)] ?? states[trait.slice(1)]?.(),
  on: (event, listener) => listeners.push([event, listener]),
  send: (message) => message.id && queueMicrotask(() => answer(message)),
};
renderWidget({ model, el: document.querySelector("main") });
addEventListener("popstate", follow);
follow();
document.querySelector(".tx-stage").focus();
