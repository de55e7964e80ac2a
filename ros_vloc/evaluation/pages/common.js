"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function unpack(text, Kind = Float32Array) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Kind(bytes.buffer);
}

// Children that are strings become text nodes, so names from a bag are never parsed as HTML.
function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function fillTable(id, rows) {
  byId(id).replaceChildren(...rows.map((cells) => make("tr", ...cells.map((cell) => make("td", cell)))));
}

function fillLegend(entries) {
  byId("legend").replaceChildren(...entries.map(([colour, text]) => {
    const dot = make("i");
    dot.style.background = colour;
    return make("span", dot, text);
  }));
}

function quantile(values, share) {
  const sorted = Float32Array.from(values).filter(Number.isFinite).sort();
  return sorted.length ? sorted[Math.floor(share * (sorted.length - 1))] : 0;
}

// Calls `drag` with each movement in the canvas's own pixels, and `zoom` with a factor.
function steer(canvas, drag, zoom) {
  canvas.addEventListener("pointermove", (event) => {
    const scale = canvas.width / canvas.clientWidth;
    if (event.buttons) drag(event.movementX * scale, event.movementY * scale, event.shiftKey);
  });
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 500));
  });
}
