// A line chart over env steps, in SVG.

import { make } from "./common.js";

const MARGIN = { left: 62, right: 14, top: 10, bottom: 40 };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Round ticks that span the values, and a function from a value to a pixel. */
function axis(values, wantedTicks, from, to) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const rough = (high - low || Math.abs(high) || 1) / wantedTicks;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(1, Math.ceil(high / step) - first);
  return {
    ticks: Array.from({ length: count + 1 }, (_, index) => (first + index) * step),
    at: (value) => from + ((value / step - first) / count) * (to - from),
  };
}

/** `series` is a list of {name, points}, and each point is [env steps, value]. */
export function drawChart(holder, series, quantity, height) {
  const width = holder.clientWidth;
  const all = series.flatMap(({ points }) => points);
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const x = axis([0, ...all.map(([steps]) => steps)], width / 80, left, right);
  const y = axis(all.map(([, value]) => value), height / 50, height - MARGIN.bottom, MARGIN.top);
  const captions = series.map(({ name, points }) => `${name}: ${compact.format(points.at(-1)[1])}`);

  const chart = svg("svg", { width, height, role: "img", "aria-label": captions.join(", ") });
  for (const tick of y.ticks) {
    const level = y.at(tick);
    chart.append(
      svg("line", { x1: left, x2: right, y1: level, y2: level }),
      svg("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, compact.format(tick)),
    );
  }
  for (const tick of x.ticks) {
    const place = { x: x.at(tick), y: height - 22, "text-anchor": "middle" };
    chart.append(svg("text", place, compact.format(tick)));
  }
  const middle = (height - MARGIN.bottom + MARGIN.top) / 2;
  const title = { class: "axis-title", "text-anchor": "middle" };
  chart.append(
    svg("text", { ...title, x: (left + right) / 2, y: height - 4 }, "Env steps"),
    svg("text", { ...title, transform: `translate(12 ${middle}) rotate(-90)` }, quantity),
  );
  const legend = make("p", { className: "legend" });
  series.forEach(({ points }, index) => {
    const pixels = points.map(([steps, value]) => [x.at(steps), y.at(value)]);
    const [cx, cy] = pixels.at(-1);
    const marks = [svg("polyline", { points: pixels.join(" ") }), svg("circle", { cx, cy, r: 3.5 })];
    chart.append(svg("g", { class: `series-${index}` }, ...marks));
    legend.append(make("span", { className: `series-${index}` }, captions[index]));
  });
  holder.replaceChildren(chart, legend);
}
