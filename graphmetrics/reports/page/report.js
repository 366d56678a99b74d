"use strict";

// Names reach the page only as text nodes, never as markup.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "g", "text", "title", "polyline", "circle"].includes(tag);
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
const whole = new Intl.NumberFormat("en").format;
const offer = (menu, names) => menu.append(...names.map((name) => make("option", {}, name)));
const scrolling = (table) => make("div", { class: "scroll" }, table);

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

function heatMap({ names, labels }, shown, chosen, cells, support, signed) {
  const visible = cells.filter(([row, column]) => shown.includes(row) && shown.includes(column));
  const counts = new Map(visible.map(([row, column, count]) => [`${row} ${column}`, count]));
  const share = (row, count) => Math.abs(count) / (support[row] || 1);
  const strongest = Math.max(...visible.map(([row, , count]) => share(row, count)));
  const brief = new Intl.NumberFormat("en", { notation: "compact", signDisplay: signed ? "always" : "auto" }).format;
  const label = (at) => make("th", { title: names[at], class: at === chosen ? "chosen" : "" }, make("span", {}, labels[at]));
  const cell = (row, column) => {
    const count = counts.get(`${row} ${column}`);
    if (!count) return make("td", {});
    const colour = !signed ? "blue" : count > 0 === (row === column) ? "good" : "bad";
    // Neither dark nor light text reads well on a middle shade, so the scale steps over those.
    const depth = Math.sqrt(share(row, count) / strongest);
    const percent = depth > 0.7 ? 50 + 50 * depth : 6 + 55 * depth;
    const style = `background: color-mix(in srgb, var(--${colour}) ${percent}%, transparent)`;
    const title = `${names[row]} read as ${names[column]}: ${whole(count)}`;
    return make("td", { style, title, class: depth > 0.7 ? "deep" : "" }, brief(count));
  };
  const rows = shown.map((row) => make("tr", {}, label(row), ...shown.map((column) => cell(row, column))));
  const turned = shown.some((at) => labels[at].length > 3) ? "turned" : "";
  const heading = make("thead", { class: turned }, make("tr", {}, make("th", {}), ...shown.map(label)));
  const style = `--side: ${Math.max(22, Math.min(56, 380 / shown.length))}px`;
  return make("table", { style }, heading, make("tbody", {}, ...rows));
}

function pairList(names, pairs, signed) {
  const line = (tag, texts) => make("tr", {}, ...texts.map((text, at) => make(tag, { class: at > 1 ? "number right" : "" }, text)));
  const amount = (count) => (signed && count > 0 ? "+" : "") + whole(count);
  const rows = pairs.map(([row, column, count]) => line("td", [names[row], names[column], amount(count)]));
  const heading = line("th", ["label", "read as", signed ? "change" : "mistakes"]);
  return make("table", {}, make("thead", {}, heading), make("tbody", {}, ...rows));
}

function showConfusion(card, drawings) {
  const { names, confusion } = drawings;
  const views = { ...confusion };
  const change = confusion.baseline && confusion.candidate && difference(confusion, names.length);
  if (change?.length) views.change = change;
  else if (change) card.append(make("p", {}, "The two models have the same matrix, so there is no change to show."));
  const support = names.map(() => 0);
  for (const [row, , count] of Object.values(confusion)[0]) support[row] += count;
  const [view, menu] = card.querySelectorAll("select");
  offer(view, Object.keys(views).reverse());
  offer(menu, names);
  view.hidden = view.length < 2;
  card.onchange = () => {
    const [cells, signed, chosen] = [views[view.value], view.value === "change", menu.selectedIndex - 1];
    const pairs = cells.filter(([row, column]) => row !== column && (chosen < 0 || row === chosen || column === chosen));
    pairs.sort((a, b) => b[2] - a[2]);
    const crowded = names.length > MOST_CLASSES;
    const involved = new Set([chosen, ...pairs.flatMap(([row, column]) => [row, column])].filter((at) => at >= 0));
    const shown = [...(crowded && involved.size ? involved : names.keys())].slice(0, MOST_CLASSES);
    const key =
      "Rows are labels and columns are predictions. Shade is the share of the row." +
      (signed ? " Red is worse than the baseline, green better." : "") +
      (crowded ? ` This is ${shown.length} of ${whole(names.length)} classes; the menu reaches any other.` : "");
    const map = heatMap(drawings, shown, chosen, cells, support, signed);
    card.querySelector(".map").replaceChildren(scrolling(map), make("p", {}, key));
    const listed = chosen < 0 ? pairs.slice(0, MOST_PAIRS) : pairs;
    const list = card.querySelector(".pairs");
    if (pairs.length) list.replaceChildren(scrolling(pairList(names, listed, signed)));
    else list.replaceChildren(make("p", {}, signed ? "No mistake is more or less common." : "There are no mistakes to list."));
    if (listed.length < pairs.length) {
      list.append(make("p", {}, `The worst ${listed.length} of ${whole(pairs.length)} pairs. Choose a class for all of its own.`));
    }
  };
  card.onchange();
}

// Two to six round values within a range, as [value, text].
function ticks([low, high]) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = unit * [1, 2, 5, 10, 20].find((factor) => (high - low) / (unit * factor) <= 5);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, at) => {
    const value = Number(((first + at) * step).toPrecision(12));
    const extreme = value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e6);
    return [value, extreme ? value.toExponential() : String(value)];
  });
}

function plot(chart) {
  const widest = (marks) => 7.5 * Math.max(...marks.map(([, text]) => text.length));
  const [across, up] = [ticks(chart.x.range), ticks(chart.y.range)];
  const scale = ([low, high], from, to) => (value) => from + ((to - from) * (value - low)) / (high - low);
  const [left, right] = [26 + widest(up), 334 - widest(across) / 2];
  const [x, y] = [scale(chart.x.range, left, right), scale(chart.y.range, 240, 12)];
  // Where labels would touch, only the outer two stay.
  if (x(across[1][0]) - x(across[0][0]) < widest(across) + 4) for (const tick of across.slice(1, -1)) tick[1] = "";
  const [[x0, x1], [y0, y1]] = [chart.x.range, chart.y.range];
  const line = (kind, points) => make("polyline", { class: kind, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });
  const text = (attributes, words) => make("text", { "text-anchor": "middle", ...attributes }, words);
  const largest = Math.max(...Object.values(chart.series).flatMap((points) => points.map((point) => point[2])));
  const dot = ([a, b, size]) => {
    const [name, sized] = chart.size ? ["", `, ${chart.size} ${size}`] : [size ? `${size}: ` : "", ""];
    const title = make("title", {}, `${name}${chart.x.label} ${a}, ${chart.y.label} ${b}${sized}`);
    return make("circle", { cx: x(a), cy: y(b), r: sized ? 2 + 8 * Math.sqrt(size / largest) : 2.2 }, title);
  };
  const guides = { diagonal: [[x0, x0], [x1, x1]], zero: [[x0, 0], [x1, 0]] };
  return make(
    "svg",
    { viewBox: "0 0 340 282", role: "img", "aria-label": chart.title },
    ...across.flatMap(([at, label]) => [line("grid", [[at, y0], [at, y1]]), text({ x: x(at), y: 257 }, label)]),
    ...up.flatMap(([at, label]) => [
      line("grid", [[x0, at], [x1, at]]),
      text({ x: left - 6, y: y(at) + 4, "text-anchor": "end" }, label),
    ]),
    text({ x: (left + right) / 2, y: 275 }, chart.x.label),
    text({ transform: "translate(12 126) rotate(-90)" }, chart.y.label),
    line("guide", guides[chart.guide] ?? []),
    ...Object.entries(chart.series).map(([role, points]) =>
      make("g", { class: `series ${role}` }, ...(chart.marks === "line" ? [line("curve", points)] : points.map(dot))),
    ),
  );
}

function figure(chart) {
  const drawn = Object.values(chart.series ?? {}).filter((points) => points.length).map((points) => JSON.stringify(points));
  const alike = drawn.length > 1 && new Set(drawn).size === 1 ? "The two models coincide here." : "";
  const note = [chart.note, alike].filter(Boolean).join(" ") || (drawn.length ? "" : "There is nothing to draw.");
  const caption = make("figcaption", {}, make("b", {}, chart.title));
  return make("figure", {}, caption, drawn.length ? plot(chart) : "", make("p", {}, note));
}

function showCharts(card, { names, worst, charts }) {
  const menu = card.querySelector("select");
  menu.hidden = !charts.some((chart) => chart.classes);
  offer(menu, names);
  menu.selectedIndex = worst;
  const roles = new Set(charts.flatMap((chart) => Object.keys((chart.classes?.[0] ?? chart).series ?? {})));
  for (const role of roles.size > 1 ? roles : []) {
    card.querySelector(".legend").append(make("b", { class: role }, `${["baseline", "weight"].includes(role) ? "\u25cb" : "\u25cf"} ${role}`));
  }
  card.onchange = () => {
    const at = menu.selectedIndex;
    const chosen = (chart) => (chart.classes ? { ...chart, ...chart.classes[at], title: `${chart.title}, class ${names[at]}` } : chart);
    card.querySelector(".row").replaceChildren(...charts.map(chosen).map(figure));
  };
  card.onchange();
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
  const drawings = JSON.parse(article.querySelector("script").textContent);
  for (const card of article.querySelectorAll(".confusion")) showConfusion(card, drawings);
  for (const card of article.querySelectorAll(".charts")) showCharts(card, drawings);
}
