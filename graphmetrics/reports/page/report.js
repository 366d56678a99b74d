"use strict";

// Names reach the page only as text nodes, never as markup.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "g", "rect", "text", "title", "polyline", "circle"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = heading.classList.contains("number");
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return [numeric ? Number(cell.dataset.value) : cell.textContent, row];
  });
  // Undefined values go last in either direction.
  keyed.sort(([a], [b]) => (numeric ? isNaN(a) - isNaN(b) || sign * (a - b) : sign * byName(a, b)));
  for (const [, row] of keyed) body.append(row);
}

const MOST_CLASSES = 24;
const MOST_PAIRS = 100;
const shorten = (name) => (name.length > 16 ? `${name.slice(0, 15)}\u2026` : name);

// Each matrix is a list of [label, prediction, count] without its empty cells.
function difference({ baseline, candidate }, size) {
  const cells = new Map();
  for (const [sign, matrix] of [[1, candidate], [-1, baseline]]) {
    for (const [row, column, count] of matrix) {
      cells.set(row * size + column, (cells.get(row * size + column) ?? 0) + sign * count);
    }
  }
  return [...cells].filter(([, count]) => count).map(([at, count]) => [Math.floor(at / size), at % size, count]);
}

function heatMap(names, shown, cells, support, signed) {
  const [margin, side] = [115, 400];
  const step = side / shown.length;
  const place = new Map(shown.map((index, at) => [index, margin + at * step]));
  const visible = cells.filter(([row, column]) => place.has(row) && place.has(column));
  const strongest = Math.max(...visible.map(([row, , count]) => Math.abs(count) / support[row]));
  const svg = make("svg", { viewBox: `0 0 ${margin + side + 40} ${margin + side + 2}`, role: "img" });
  svg.append(make("rect", { x: margin, y: margin, width: side, height: side, fill: "none", stroke: "#e1e5eb" }));
  for (const [index, at] of place) {
    const [name, middle] = [shorten(names[index]), at + step / 2 + 4];
    svg.append(
      make("text", { x: margin - 6, y: middle, "text-anchor": "end" }, name),
      make("text", { transform: `translate(${middle} ${margin - 6}) rotate(-60)` }, name),
    );
  }
  for (const [row, column, count] of visible) {
    const depth = Math.sqrt(Math.abs(count) / support[row] / strongest);
    const fill = !signed ? "#1f5fbf" : count > 0 === (row === column) ? "#14733b" : "#c0271c";
    const [x, y, text] = [place.get(column), place.get(row), `${signed && count > 0 ? "+" : ""}${count}`];
    const cell = make("g", {}, make("title", {}, `${names[row]} read as ${names[column]}: ${text}`));
    cell.append(make("rect", { x, y, width: step, height: step, fill, "fill-opacity": 0.06 + 0.94 * depth }));
    const size = Math.min(11, (1.5 * step) / text.length);
    if (size >= 7) {
      const style = `font-size:${size}px;${depth > 0.55 ? "fill:#fff" : ""}`;
      cell.append(make("text", { x: x + step / 2, y: y + step / 2 + size / 3, "text-anchor": "middle", style }, text));
    }
    svg.append(cell);
  }
  return svg;
}

function showConfusion(card, { names, confusion }) {
  const views = { ...confusion };
  if (confusion.baseline && confusion.candidate) views.change = difference(confusion, names.length);
  const support = names.map(() => 0);
  for (const [row, , count] of Object.values(confusion)[0]) support[row] += count;
  const choice = card.querySelector("select");
  choice.append(...Object.keys(views).reverse().map((view) => make("option", {}, view)));
  choice.hidden = choice.length < 2;
  choice.onchange = () => {
    const [cells, signed] = [views[choice.value], choice.value === "change"];
    const mistakes = cells.filter(([row, column, count]) => row !== column && count > 0).sort((a, b) => b[2] - a[2]);
    const crowded = names.length > MOST_CLASSES;
    const involved = new Set(crowded ? mistakes.flatMap(([row, column]) => [row, column]) : []);
    const shown = [...new Set([...involved, ...names.keys()])].slice(0, MOST_CLASSES);
    card.querySelector(".map").replaceChildren(heatMap(names, shown, cells, support, signed));
    const line = (tag, texts) => make("tr", {}, ...texts.map((text, at) => make(tag, { class: at > 1 ? "number" : "" }, text)));
    const rows = mistakes.slice(0, MOST_PAIRS).map(([row, column, count]) => line("td", [names[row], names[column], count]));
    const heading = line("th", ["label", "read as", signed ? "more mistakes" : "mistakes"]);
    card.querySelector(".pairs").replaceChildren(make("table", {}, heading, ...rows));
    card.querySelector("p").textContent =
      "Rows are labels and columns are predictions. Shade is the share of the row." +
      (signed ? " Red is worse than the baseline, green better." : "") +
      (crowded ? ` Of ${names.length} classes, these are the ${MOST_CLASSES} in the commonest mistakes.` : "");
  };
  choice.onchange();
}

const COLOURS = { model: "#1f5fbf", baseline: "#8792a2", candidate: "#1f5fbf" };

function plot(title, across, up, lines, { diagonal, dots }) {
  const x = (value) => 46 + 290 * value;
  const y = (value) => 262 - 236 * value;
  const stroke = (points, look) =>
    make("polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" "), fill: "none", ...look });
  const centred = (attributes, text) => make("text", { "text-anchor": "middle", ...attributes }, text);
  const svg = make("svg", { viewBox: "0 0 350 300", role: "img", "aria-label": title });
  for (const tick of [0, 0.25, 0.5, 0.75, 1]) {
    svg.append(
      stroke([[tick, 0], [tick, 1]], { stroke: "#e1e5eb" }),
      stroke([[0, tick], [1, tick]], { stroke: "#e1e5eb" }),
      centred({ x: x(tick), y: 277 }, tick),
      make("text", { x: 41, y: y(tick) + 4, "text-anchor": "end" }, tick),
    );
  }
  svg.append(
    centred({ x: x(0.5), y: 14, "font-weight": 600 }, title),
    centred({ x: x(0.5), y: 294 }, across),
    centred({ transform: `translate(10 ${y(0.5)}) rotate(-90)` }, up),
  );
  if (diagonal) svg.append(stroke([[0, 0], [1, 1]], { stroke: "#8792a2", "stroke-dasharray": "3 4" }));
  for (const [role, points] of lines) {
    svg.append(stroke(points, { class: "curve", stroke: COLOURS[role], "stroke-width": 2 }));
    if (dots) svg.append(...points.map(([a, b]) => make("circle", { cx: x(a), cy: y(b), r: 3, fill: COLOURS[role] })));
  }
  return svg;
}

function showCurves(card, { names, worst, curves }) {
  const roles = Object.entries(curves);
  const listed = roles[0][1].roc.length < names.length ? names.slice(-1) : names; // a binary task has one curve
  const choice = card.querySelector("select");
  for (const name of listed) choice.append(make("option", {}, name));
  choice.selectedIndex = Math.max(0, listed.indexOf(worst));
  if (roles.length > 1) {
    card.querySelector(".legend").append(...roles.map(([role]) => make("b", { style: `color:${COLOURS[role]}` }, role)));
  }
  choice.onchange = () => {
    const lines = (kind) => roles.map(([role, own]) => [role, own[kind][choice.selectedIndex]]);
    const reliability = roles.filter(([, own]) => own.reliability).map(([role, own]) => [role, own.reliability]);
    card.querySelector(".row").replaceChildren(
      plot("ROC", "false positive rate", "true positive rate", lines("roc"), { diagonal: true }),
      plot("Precision and recall", "recall", "precision", lines("pr"), {}),
      plot("Reliability, over all classes", "confidence", "share right", reliability, { diagonal: true, dots: true }),
    );
  };
  choice.onchange();
}

for (const heading of document.querySelectorAll("thead th")) heading.onclick = () => sortBy(heading);
for (const filter of document.querySelectorAll(".filter")) {
  filter.oninput = () => {
    for (const row of filter.parentNode.querySelector("tbody").rows) {
      row.hidden = !row.cells[0].textContent.toLowerCase().includes(filter.value.toLowerCase());
    }
  };
}
for (const article of document.querySelectorAll("article")) {
  const plots = JSON.parse(article.querySelector("script").textContent);
  for (const card of article.querySelectorAll(".confusion")) showConfusion(card, plots);
  for (const card of article.querySelectorAll(".curves")) showCurves(card, plots);
}
