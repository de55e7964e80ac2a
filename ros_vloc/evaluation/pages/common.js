"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const INK = "#1b2330", QUIET = "#586273";

function unpack(text, Kind = Float32Array) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Kind(bytes.buffer);
}

// "tag" or "tag.class". Children that are strings become text nodes, so names from a bag are never parsed as HTML.
function make(name, ...children) {
  const [tag, className] = name.split("."), element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const button = (text, onclick) => Object.assign(make("button", text), { onclick });
const row = (cells, tag = "td") => make("tr", ...cells.map((cell) => make(tag, cell)));
const jpeg = (text) => `data:image/jpeg;base64,${text}`;
const picture = (text) => Object.assign(new Image(), { src: jpeg(text), alt: "" });
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const digits = (value, count = 3) => `${Number(value.toPrecision(count))}`;
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

// A map with no scale has a unit of its own.
const UNIT = data.scaled ? "m" : "units";

function length(metres) {
  if (!data.scaled) return `${digits(metres, 2)}\u00a0${metres === 1 ? "unit" : UNIT}`;
  const [unit, size] = metres >= 1000 ? ["km", 1000] : metres >= 1 ? ["m", 1] : metres >= 0.01 ? ["cm", 0.01] : ["mm", 0.001];
  return `${digits(metres / size, metres / size < 10 ? 2 : 3)}\u00a0${unit}`;
}

// The least of 1, 2, 5, 10, 20 and so on that is no less than `value`.
function roundStep(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 2, 5, 10].find((step) => step * decade >= value * 0.999);
}

function quantile(values, share) {
  const sorted = Float32Array.from(values).filter(Number.isFinite).sort();
  return sorted.length ? sorted[Math.floor(share * (sorted.length - 1))] : 0;
}

// Entries of a colour, a text and, in a dot's place, perhaps a sign.
function fillKey(id, entries) {
  byId(id).replaceChildren(...entries.map(([colour, text, sign]) => {
    const mark = make("i", sign ?? "");
    mark.style[sign ? "color" : "background"] = colour;
    return make("span", mark, text);
  }));
}

// A cleared pen that draws in CSS pixels, at the screen's own sharpness.
function penOf(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
}

function line(pen, points, colour, width = 1) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
}

function disc(pen, [x, y], radius, colour) {
  Object.assign(pen, { fillStyle: colour }).beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function ring(pen, [x, y], radius, colour, width = 2) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.stroke();
}

function cross(pen, [x, y], arm, colour, width) {
  for (const sign of [-1, 1]) line(pen, [[x - arm, y - sign * arm], [x + arm, y + sign * arm]], colour, width);
}

function write(pen, text, [x, y], colour, textAlign = "center") {
  Object.assign(pen, { fillStyle: colour, textAlign }).fillText(text, x, y);
}

// Which of `count` things on the screen is nearest a point and within reach of it; -1 for none.
function nearest([x, y], count, placeOf, reach = 18) {
  let best = -1;
  for (let i = 0; i < count; i++) {
    const [a, b] = placeOf(i), distance = Math.hypot(a - x, b - y);
    if (distance < reach) [best, reach] = [i, distance];
  }
  return best;
}

// Tells a drag from a click, and zooms about the pointer. The page's zoom buttons act about the middle.
function steer(canvas, { drag, zoom, click }) {
  const pointOf = (event) => [event.offsetX, event.offsetY];
  let last = null, travelled = 0;
  canvas.onpointerdown = (event) => {
    if (!event.isPrimary) return;
    [last, travelled] = [pointOf(event), 0];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!last || !event.isPrimary) return;
    const [dx, dy] = [event.offsetX - last[0], event.offsetY - last[1]];
    [last, travelled] = [pointOf(event), travelled + Math.hypot(dx, dy)];
    drag(dx, dy, event.shiftKey || event.buttons > 1);
  };
  canvas.onlostpointercapture = () => (last = null);
  canvas.onclick = (event) => travelled < 4 && click(pointOf(event));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 500), pointOf(event));
  });
  for (const [id, factor] of [["zoom-in", 1.5], ["zoom-out", 1 / 1.5]]) {
    byId(id).onclick = () => zoom(factor, [canvas.clientWidth / 2, canvas.clientHeight / 2]);
  }
}

// Where a canvas looks: the point at its middle, in metres, and the share of its width that a metre takes.
class View {
  constructor(canvas) {
    Object.assign(this, { canvas, x: 0, y: 0, share: 1 });
    this.measure();
  }

  measure() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get scale() {
    return this.share * this.width;
  }

  toScreen(x, y) {
    return [this.width / 2 + (x - this.x) * this.scale, this.height / 2 - (y - this.y) * this.scale];
  }

  toMetres([x, y]) {
    return [this.x + (x - this.width / 2) / this.scale, this.y - (y - this.height / 2) / this.scale];
  }

  pan(dx, dy) {
    this.x -= dx / this.scale;
    this.y += dy / this.scale;
  }

  zoom(factor, point) {
    const held = this.toMetres(point);
    this.share = clamp(this.share * factor, 1e-7, 100);
    const [x, y] = this.toScreen(...held);
    this.pan(point[0] - x, point[1] - y);
  }

  // Each range is [low, high].
  fit(across, up) {
    [this.x, this.y] = [across, up].map(([low, high]) => (low + high) / 2);
    this.share = 0.86 * Math.min(1 / (across[1] - across[0] + 0.1), this.height / this.width / (up[1] - up[0] + 0.1));
  }
}

// The range along one axis of several lists of points in the plane.
function rangeOf(lists, axis) {
  const along = lists.map((values) => values.filter((_, i) => i % 2 === axis));
  return [Math.min(...along.map((values) => quantile(values, 0))), Math.max(...along.map((values) => quantile(values, 1)))];
}
