// The animated cross-section. `data` has lengths in mm; Z is flipped, since SVG's y points down.
const [svg, slider, chooser, button, caption] =
  ["section", "frame", "episode", "play", "caption"].map((id) => document.getElementById(id));

function add(tag, attributes) {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return svg.appendChild(element);
}

const line = (points) => points.map(([r, z], n) => `${n ? "L" : "M"}${r} ${-z}`).join("");
const outline = (points) => (points.length ? line(points) + "Z" : "");
const dots = (points) => points.map(([r, z]) => `M${r} ${-z}h0`).join("");
const crosses = (points, size) => points.map(([r, z]) =>
  `M${r - size} ${-z - size}l${2 * size} ${2 * size}m0 ${-2 * size}l${-2 * size} ${2 * size}`).join("");
const path = (d, stroke, width, fill = "none") =>
  add("path", { d, stroke, fill, "stroke-width": width, "stroke-linecap": "round", "stroke-linejoin": "round" });

const [rs, zs] = [0, 1].map((axis) => data.wall.map((point) => point[axis]));
const [left, right, bottom, top_] = [Math.min(...rs), Math.max(...rs), Math.min(...zs), Math.max(...zs)];
const unit = (top_ - bottom) / 100;
const view = [left - 13 * unit, -top_ - 13 * unit, right - left + 26 * unit, 126 * unit];
svg.setAttribute("viewBox", view.join(" "));
svg.style.clipPath = "view-box";

path(data.shells.map(line).join(""), "#c3c9d1", 2);
for (const solid of data.solids) path(outline(solid), "none", 0, "#c3c9d1");
path(data.coils.map(outline).join(""), "#8a6d3b", 1, "#e3c48f");
path(outline(data.wall), "#1c2430", 1.5);
const bar = 10 ** Math.floor(Math.log10(30 * unit));
const [barR, barZ] = [right + 6 * unit - bar, bottom - 10 * unit];
path(line([[barR, barZ], [barR + bar, barZ]]), "#566070", 2);
add("text", { x: barR + bar / 2, y: -barZ - 1.5 * unit, "font-size": 3 * unit, "text-anchor": "middle" })
  .textContent = `${bar / 10} cm`;

const plasma = path("", "#1f6fb2", 1.5, "#1f6fb222");
const axis = path("", "#1f6fb2", 6);
const xPoints = path("", "#1f6fb2", 1.5);
const requested = path("", "#d9530b", 5);
const requestedX = path("", "#d9530b", 1.5);

function draw() {
  const frame = slider.valueAsNumber, episode = data.episodes[chooser.selectedIndex];
  plasma.setAttribute("d", outline(episode.boundary[frame]));
  axis.setAttribute("d", dots(episode.axis[frame]));
  xPoints.setAttribute("d", crosses(episode.xPoints[frame], 1.2 * unit));
  requested.setAttribute("d", dots(data.requested[frame]));
  requestedX.setAttribute("d", crosses(data.requestedX[frame], 1.2 * unit));
  const state = episode.boundary[frame].length
    ? `boundary error ${episode.error[frame].toFixed(1)} mm` : "the episode has failed";
  caption.textContent = `t = ${data.times[frame]} ms, ${state}`;
}

let isPlaying = !matchMedia("(prefers-reduced-motion)").matches;
function play(value) {
  isPlaying = value;
  button.textContent = isPlaying ? "Pause" : "Play";
}

for (const episode of data.episodes) chooser.add(new Option(episode.label));
slider.max = data.times.length - 1;
slider.oninput = () => { play(false); draw(); };
chooser.onchange = draw;
button.onclick = () => play(!isPlaying);
setInterval(() => {
  if (!isPlaying) return;
  slider.value = (slider.valueAsNumber + 1) % data.times.length;
  draw();
}, 50);
play(isPlaying);
draw();
