// A sheet as the graph panel's drawing. Sheets of one shape share an SVG, and bring their own words.

export function drawingOf(data, number) {
  const sheet = data.sheets[number];
  const { width, height, places, open, ...stencil } = data.stencils[sheet.stencil];
  return {
    serial: number,
    scene: `${number}${sheet.parent === null ? "" : "\n"}`,
    svg: sheet.boxes ? filled(stencil, sheet) : stencil.svg,
    width,
    height,
    places: Object.fromEntries(sheet.ids.map((id, index) => [id, places[index]])),
    frames: sheet.ids.filter((_, index) => open[index]),
    legend: sheet.legend,
  };
}

function filled({ svg, ids }, sheet) {
  const holder = document.createElement("template");
  holder.innerHTML = svg;
  const own = (id) => sheet.ids[ids.indexOf(id)];
  const write = (element, tooltip, lines) => {
    element.querySelector("title")?.replaceChildren(tooltip);
    element.querySelectorAll("text").forEach((text, index) => text.replaceChildren(lines[index]));
  };
  for (const element of holder.content.querySelectorAll("[data-id]")) {
    const { dataset } = element;
    if (dataset.source) {
      const [tensor, tooltip, lines] = sheet.edges[dataset.id];
      Object.assign(dataset, { source: own(dataset.source), target: own(dataset.target) }, tensor && { tensor });
      write(element, tooltip, lines);
      continue;
    }
    const [node, tooltip, lines, rows] = sheet.boxes[ids.indexOf(dataset.id)];
    Object.assign(dataset, { id: own(dataset.id) }, node && { node });
    const headers = element.querySelectorAll(".tfnb-header");
    for (const part of headers.length ? headers : [element]) write(part, tooltip, lines);
    element.querySelectorAll(".tfnb-row").forEach((row, index) => {
      row.dataset[row.dataset.node ? "node" : "calls"] = rows[index];
      row.querySelector("title").replaceChildren(rows[index]);
    });
  }
  return holder.innerHTML;
}
