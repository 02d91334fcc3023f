// Small pictures of numbers: histogram, history, heat map and image.

import { h } from "./dom.js";
import { bytesOf } from "./kernel.js";

const SEQUENTIAL = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const DIVERGING = [[33, 102, 172], [146, 197, 222], [247, 247, 247], [244, 165, 130], [178, 24, 43]];
const NAN_COLOUR = [255, 0, 255];
const INFINITY_COLOUR = [0, 0, 0];

function shortNumber(number) {
  const [rounded, size] = [Number(number.toPrecision(4)), Math.abs(number)];
  return size && (size < 1e-4 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

/** Zero is white where both signs occur. */
function colourScale(numbers) {
  let [low, high] = [Infinity, -Infinity];
  for (const n of numbers) if (Number.isFinite(n)) [low, high] = [Math.min(low, n), Math.max(high, n)];
  const signed = low < 0 && high > 0;
  if (signed) [low, high] = [Math.min(low, -high), Math.max(high, -low)];
  const stops = signed ? DIVERGING : SEQUENTIAL;
  function colour(n) {
    if (!Number.isFinite(n)) return Number.isNaN(n) ? NAN_COLOUR : INFINITY_COLOUR;
    const at = ((n / 2 - low / 2) / (high / 2 - low / 2 || 1)) * (stops.length - 1);
    const i = Math.min(Math.floor(at), stops.length - 2);
    return stops[i].map((channel, c) => channel + (stops[i + 1][c] - channel) * (at - i));
  }
  return { low, high, stops, colour };
}

export function histogramPlot({ counts, labels, low, high }) {
  const most = Math.max(...counts);
  const bar = (count, i) =>
    h(
      ".bar",
      { title: `${labels[i]}: ${count.toLocaleString("en")}` },
      h("", { style: `height:${count ? Math.max((100 * count) / most, 4) : 0}%` }),
    );
  return h(".histogram", {}, h(".bars", {}, counts.map(bar)), h(".axis", {}, h("span", {}, low), h("span", {}, high)));
}

/** Points are {text, mean, low, high}; a point whose mean is null was not finite. */
export function historyPlot(points) {
  const good = points.filter((point) => point.mean !== null);
  const [low, high] = [Math.min(...good.map((p) => p.low)), Math.max(...good.map((p) => p.high))];
  const px = (point) => 4 + (292 * points.indexOf(point)) / Math.max(points.length - 1, 1);
  const py = (n) => (high > low ? 36 - (32 * (n / 2 - low / 2)) / (high / 2 - low / 2) : 20);
  const line = (key, list = good) => list.map((point) => `${px(point)},${py(point[key])}`).join(" ");
  const dot = (point) =>
    h(
      point.mean === null ? "circle.alarm" : "circle",
      { cx: px(point), cy: point.mean === null ? 4 : py(point.mean), r: points.length > 40 ? 1.5 : 2.5 },
      h("title", {}, point.text),
    );
  return h(
    "svg.history",
    { viewBox: "0 0 300 40", role: "img", "aria-label": "History" },
    h("polygon", { points: `${line("low")} ${line("high", [...good].reverse())}` }),
    h("polyline", { points: line("mean") }),
    points.map(dot),
  );
}

/** A heat map or an image. `pick` gets the row and column that were clicked. */
export function pixelPlot({ mode, size, step, pixels, roles }, pick) {
  const lying = mode === "heat" && size[1] === 1 && !roles.includes("columns"); // a vector
  const [rows, columns] = lying ? [1, size[0]] : size;
  const numbers = mode === "heat" ? new Float64Array(bytesOf(pixels)) : null;
  const scale = numbers && colourScale(numbers);

  function paint(canvas) {
    const rgba = new Uint8ClampedArray(numbers ? numbers.length * 4 : bytesOf(pixels));
    numbers?.forEach((n, i) => rgba.set([...scale.colour(n), 255], i * 4));
    canvas.getContext("2d").putImageData(new ImageData(rgba, columns, rows), 0, 0);
  }

  function under({ offsetX, offsetY, target }) {
    const along = (offset, length, n) => Math.min(Math.max(Math.floor((offset / length) * n), 0), n - 1);
    const index = along(offsetY, target.clientHeight, rows) * columns + along(offsetX, target.clientWidth, columns);
    return [index, Math.floor(index / size[1]) * step[0], (index % size[1]) * step[1]];
  }

  function onmousemove(event) {
    const [index, row, column] = under(event);
    const where = lying ? `[${row}]` : `[${row}, ${column}]`;
    event.target.title = numbers ? `${where} ${shortNumber(numbers[index])}` : where;
  }

  const style = numbers
    ? `width:100%;height:${Math.min(Math.max(rows * 14, 28), 176)}px`
    : `width:min(100%, ${(168 * columns) / rows}px)`;
  const onclick = (event) => pick(under(event).slice(1));
  const ramp = scale && `background:linear-gradient(to right, ${scale.stops.map((c) => `rgb(${c})`)})`;
  const key = (name, colour) => h("span", {}, h("span.swatch", { style: `background:rgb(${colour})` }), name);
  return [
    h("canvas.pixels", { width: columns, height: rows, style, paint, onmousemove, onclick }),
    scale &&
      h(
        ".axis",
        {},
        scale.low <= scale.high && [shortNumber(scale.low), h(".ramp", { style: ramp }), shortNumber(scale.high)],
        numbers.some(Number.isNaN) && key("NaN", NAN_COLOUR),
        numbers.some((n) => Math.abs(n) === Infinity) && key("inf", INFINITY_COLOUR),
      ),
  ];
}
