const LEGIBLE = 0.8; // a sheet first shows at no less than this scale, and scrolls if it must

const [nav, main, hint] = ["nav", "main", "#hint"].map((query) => document.querySelector(query));
const packed = Uint8Array.from(atob(document.getElementById("sheets").text), (c) => c.charCodeAt(0));
const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
const sheets = await new Response(unpacked).json();
let sheet;
let scale = 1;

function show() {
  sheet = sheets[Number(location.hash.slice(1))] ?? sheets[0];
  main.innerHTML = sheet.svg;
  showTrail();
  for (const element of main.querySelectorAll(".tfnb-box, .tfnb-row[data-calls]")) {
    const target = sheet.links[element.dataset.id] ?? sheet.links["f:" + element.dataset.calls];
    if (target !== undefined) link(element, target);
  }
  hint.textContent = main.querySelector(".opens") ? "Click a group or a function to open it" : "";
  zoom(Math.max(LEGIBLE, Math.min(1.15, fitting())));
  main.scrollTo((main.scrollWidth - main.clientWidth) / 2, 0);
}

function showTrail() {
  nav.replaceChildren();
  for (let step = sheet; step; step = sheets[step.parent]) {
    const anchor = document.createElement("a");
    anchor.textContent = step.title;
    anchor.href = "#" + sheets.indexOf(step);
    nav.prepend(anchor);
  }
}

function link(element, target) {
  const open = (event) => {
    event.stopPropagation();
    if (target < 0) hint.textContent = "This group lies deeper than the page was saved";
    else location.hash = target;
  };
  element.classList.add("opens");
  element.setAttribute("tabindex", "0");
  element.setAttribute("role", "link");
  element.addEventListener("click", open);
  element.addEventListener("keydown", (event) => event.key === "Enter" && open(event));
}

function fitting() {
  const { width, height } = main.firstElementChild.viewBox.baseVal;
  return Math.min((main.offsetWidth - 2) / width, (main.offsetHeight - 2) / height);
}

function zoom(to) {
  const svg = main.firstElementChild;
  const across = (main.scrollLeft + main.clientWidth / 2) / main.scrollWidth;
  const down = (main.scrollTop + main.clientHeight / 2) / main.scrollHeight;
  scale = Math.min(4, Math.max(0.05, to));
  svg.setAttribute("width", svg.viewBox.baseVal.width * scale);
  svg.setAttribute("height", svg.viewBox.baseVal.height * scale);
  main.scrollTo(
    across * main.scrollWidth - main.clientWidth / 2,
    down * main.scrollHeight - main.clientHeight / 2,
  );
}

document.body.classList.toggle("tfnb-dark", matchMedia("(prefers-color-scheme: dark)").matches);
document.getElementById("in").onclick = () => zoom(scale * 1.25);
document.getElementById("out").onclick = () => zoom(scale / 1.25);
document.getElementById("fit").onclick = () => zoom(fitting());
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && sheet.parent !== null) location.hash = sheet.parent;
});
show();
