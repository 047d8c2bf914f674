// The tissue map. Cells are written straight into the canvas's pixels, which is quick enough for a million.
"use strict";

const element = (id) => document.getElementById(id);
const bytes = (text) => {
  const raw = atob(text);
  return new Uint8Array(raw.length).map((_, at) => raw.charCodeAt(at));
};
// An opaque pixel, as a Uint32Array over ImageData holds it.
const pixel = (rgb) => new Uint32Array(Uint8Array.of(...rgb, 255).buffer)[0];
const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

const data = JSON.parse(element("cells").textContent);
const xy = new Uint16Array(bytes(data.xy).buffer);
const label = new Uint16Array(bytes(data.label).buffer);
const confidence = bytes(data.confidence);
const SIDE = 65535; // a section's longer side, in the units of xy

const WHITE = pixel([255, 255, 255]);
const FADED = pixel([232, 233, 235]);
const RAMP = data.ramp.map(channels);
const byLabel = Uint32Array.from(data.colours, (hex) => pixel(channels(hex)));
const byConfidence = new Uint32Array(101).map((_, percent) => {
  const along = (percent / 100) * (RAMP.length - 1);
  const [low, high] = [RAMP[Math.floor(along)], RAMP[Math.ceil(along)]];
  return pixel(low.map((from, at) => from + (high[at] - from) * (along % 1)));
});

const canvas = element("map");
const tip = element("tip");
const buttons = [...element("legend").children];
const chosen = new Uint8Array(buttons.length);
const view = { x: 0, y: 0, zoom: 1 }; // the point at the centre, and the zoom relative to the whole section
let owner = new Int32Array(0); // the cell at each pixel, or -1
let waiting = false;

const section = () => data.sections[element("section").selectedIndex];

// Screen pixels for each unit of xy.
function scale() {
  const [width, height] = section().extent.map((side) => Math.max(side, 0.01) * SIDE);
  return 0.94 * Math.min(canvas.clientWidth / width, canvas.clientHeight / height) * view.zoom;
}

function draw() {
  waiting = false;
  const width = (canvas.width = Math.max(Math.round(canvas.clientWidth * devicePixelRatio), 1));
  const height = (canvas.height = Math.max(Math.round(canvas.clientHeight * devicePixelRatio), 1));
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer).fill(WHITE);
  owner = new Int32Array(width * height).fill(-1);

  const { start, size, extent } = section();
  const factor = scale() * devicePixelRatio;
  const spacing = factor * SIDE * Math.sqrt((extent[0] * extent[1] || 1) / size);
  const radius = Math.min(Math.max(0.36 * spacing, 0.6), 8 * devicePixelRatio);
  const reach = Math.floor(radius);
  const [codes, colours] = element("colour").value === "label" ? [label, byLabel] : [confidence, byConfidence];
  const everyone = !chosen.includes(1);

  for (const front of everyone ? [true] : [false, true]) {
    for (let cell = start; cell < start + size; cell++) {
      if ((everyone || chosen[label[cell]] === 1) !== front) continue;
      const x = Math.round((xy[2 * cell] - view.x) * factor + width / 2);
      const y = Math.round((xy[2 * cell + 1] - view.y) * factor + height / 2);
      const colour = front ? colours[codes[cell]] : FADED;
      for (let row = Math.max(y - reach, 0); row <= Math.min(y + reach, height - 1); row++) {
        const half = Math.floor(Math.sqrt(radius * radius - (row - y) * (row - y)));
        for (let column = Math.max(x - half, 0); column <= Math.min(x + half, width - 1); column++) {
          pixels[row * width + column] = colour;
          owner[row * width + column] = cell;
        }
      }
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function redraw() {
  if (!waiting) requestAnimationFrame(draw);
  waiting = true;
}

function centre() {
  [view.x, view.y] = section().extent.map((side) => (side * SIDE) / 2);
  view.zoom = 1;
  redraw();
}

// Zoom, keeping still the point under the mouse if there is one.
function zoom(by, event) {
  const before = scale();
  view.zoom = Math.min(Math.max(view.zoom * by, 0.5), 500);
  if (event) {
    event.preventDefault();
    view.x += (event.offsetX - canvas.clientWidth / 2) * (1 / before - 1 / scale());
    view.y += (event.offsetY - canvas.clientHeight / 2) * (1 / before - 1 / scale());
  }
  redraw();
}

let held = null;
canvas.onpointerdown = (event) => {
  held = event;
  canvas.setPointerCapture(event.pointerId);
};
canvas.onlostpointercapture = () => (held = null);
canvas.onpointerleave = () => (tip.hidden = true);
canvas.onpointermove = (event) => {
  if (held) {
    view.x -= (event.clientX - held.clientX) / scale();
    view.y -= (event.clientY - held.clientY) / scale();
    held = event;
    redraw();
  }
  const [x, y] = [event.offsetX, event.offsetY].map((offset) => Math.floor(offset * devicePixelRatio));
  const cell = owner[y * canvas.width + x];
  tip.hidden = held !== null || !(cell >= 0);
  if (!tip.hidden) tip.textContent = `${data.names[label[cell]]} · confidence ${confidence[cell]}%`;
};
canvas.onwheel = (event) => {
  if (event.ctrlKey || event.metaKey) zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, event);
};
canvas.ondblclick = (event) => zoom(2, event);
element("in").onclick = () => zoom(1.6);
element("out").onclick = () => zoom(1 / 1.6);
element("section").onchange = centre;
element("colour").onchange = () => {
  element("scale").hidden = element("colour").value === "label";
  redraw();
};

function choose(code, on) {
  chosen[code] = on;
  buttons[code].setAttribute("aria-pressed", on);
  redraw();
}
buttons.forEach((button, code) => (button.onclick = () => choose(code, !chosen[code])));
element("reset").onclick = () => {
  buttons.forEach((_, code) => choose(code, false));
  centre();
};

new ResizeObserver(redraw).observe(canvas);
centre();
