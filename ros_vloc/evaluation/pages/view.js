// Coverage: how many landmarks each keyframe sees.
const COVERAGE = [[50, "#e01018", "keyframe that sees under 50 landmarks"], [150, "#e69500", "under 150"], [Infinity, "#1a9850", "150 or more"]];
// As in RViz.
const AXIS_COLOURS = ["#d62728", "#1f9d3a", "#2458c5"];
const SHADES = Array.from({ length: 8 }, (_, level) => `hsl(${205 + 9 * level} ${22 + 5 * level}% ${72 - 6 * level}%)`);
const UP = `${data.facts.up.replace("-", "−")} is up`;
const ANGLES = { reset: [0.45, 0.75], top: [0, Math.PI / 2], side: [0, 0] };

// From the map's axes to two level ones and the height.
const levelled = (vector) => data.axes.map((axis, i) => vector[axis] * (i === 2 ? data.upSign : 1));
const triple = (values, index) => values.subarray(3 * index, 3 * index + 3);
const [landmarks, positions] = [data.landmarks, data.positions].map((text) => {
  const values = unpack(text);
  for (let i = 0; i < values.length / 3; i++) values.set(levelled(triple(values, i)), 3 * i);
  return values;
});
const rotations = unpack(data.rotations), mapOrigin = levelled(data.origin).map((value) => -value);
const ranges = [0, 1, 2].map((axis) => data.extent.map((corner) => levelled(corner)[axis]).sort((a, b) => a - b));
const sizes = ranges.map(([low, high]) => high - low), [floor] = ranges[2];
const heights = landmarks.filter((_, i) => i % 3 === 2), [low, high] = [quantile(heights, 0.1), quantile(heights, 0.98)];
const shades = heights.map((height) => clamp(Math.floor(SHADES.length * (height - low) / (high - low + 1e-6)), 0, SHADES.length - 1));
const view = new View(byId("scene"));
let yaw, pitch, chosen = 0;

function turned([a, b, height]) {
  const [cos, sin] = [Math.cos(yaw), Math.sin(yaw)];
  return [cos * a - sin * b, Math.sin(pitch) * (sin * a + cos * b) + Math.cos(pitch) * height];
}

const project = (point) => view.toScreen(...turned(point));

// On the floor, along whole multiples of the step in the map's own coordinates.
function drawGrid(pen) {
  const step = Math.max(10 ** Math.ceil(Math.log10(14 / view.scale)), 10 ** Math.floor(Math.log10(Math.max(...sizes) / 100 + 1e-3)));
  const ends = [0, 1].map((axis) => [Math.floor, Math.ceil].map((round, end) => round((ranges[axis][end] - mapOrigin[axis]) / step)));
  const corner = (i, j) => project([i * step + mapOrigin[0], j * step + mapOrigin[1], floor]);
  const shade = (count) => (count % 10 ? "#dadfe6" : "#b9c1cd");
  for (let i = ends[0][0]; i <= ends[0][1]; i++) line(pen, ends[1].map((j) => corner(i, j)), shade(i));
  for (let j = ends[1][0]; j <= ends[1][1]; j++) line(pen, ends[0].map((i) => corner(i, j)), shade(j));
  byId("grid").textContent = `${length(step)} grid`;
}

// The map's axes, so many pixels long, from a point of the screen.
function drawAxes(pen, [x, y], pixels, named) {
  AXIS_COLOURS.forEach((colour, axis) => {
    const [dx, dy] = turned(levelled([0, 1, 2].map((i) => Number(i === axis)))), seen = Math.hypot(dx, dy);
    line(pen, [[x, y], [x + dx * pixels, y - dy * pixels]], colour, 2.5);
    const reach = pixels + 9 / seen;
    if (named && seen > 0.1) write(pen, "xyz"[axis], [x + dx * reach, y - dy * reach], colour);
  });
}

function drawKeyframe(pen, index, pixels, colour, width) {
  const centre = triple(positions, index), size = pixels / view.scale;
  const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([x, y]) => {
    const ray = levelled([0, 1, 2].map((axis) => {
      const turn = triple(rotations, 3 * index + axis);
      return 0.6 * x * turn[0] + 0.45 * y * turn[1] + turn[2];
    }));
    return project(ray.map((part, axis) => centre[axis] + size * part));
  });
  const tip = project(centre);
  line(pen, [tip, ...corners, corners[0], tip, corners[1], corners[2], tip, corners[3]], colour, width);
}

function draw() {
  view.measure();
  const pen = penOf(view.canvas), side = clamp(view.width / Math.sqrt(shades.length) / 4, 1, 2.2);
  drawGrid(pen);
  SHADES.forEach((colour, shade) => {
    pen.fillStyle = colour;
    for (let i = 0; i < shades.length; i++) if (shades[i] === shade) pen.fillRect(...project(triple(landmarks, i)), side, side);
  });
  const pixels = clamp(data.facts.scene_distance * view.scale / 14, 3, 22);
  data.keyframes.forEach(({ landmarks: seen }, i) => drawKeyframe(pen, i, pixels, COVERAGE.find(([limit]) => seen < limit)[1], 1));
  const centre = triple(positions, chosen);
  line(pen, [project(centre), project([centre[0], centre[1], floor])], QUIET);
  drawKeyframe(pen, chosen, 2 * pixels + 8, INK, 2);
  const [x, y] = project(mapOrigin);
  drawAxes(pen, [x, y], 26, false);
  write(pen, "origin", [x - 6, y + 10], QUIET, "right");
  pen.font = "bold 13px system-ui, sans-serif";
  disc(pen, [52, view.height - 60], 48, "#fafbfcdd");
  drawAxes(pen, [52, view.height - 60], 32, true);
  write(pen, UP, [52, view.height - 12], INK);
}

function look(name) {
  [yaw, pitch] = ANGLES[name];
  const corners = Float32Array.from(ranges[0].flatMap((a) => ranges[1].flatMap((b) => ranges[2].flatMap((height) => turned([a, b, height])))));
  view.measure();
  view.fit(...[0, 1].map((axis) => rangeOf([corners], axis)));
  draw();
}

// About the point at the middle of the view and of the map's height, so that what is looked at stays in sight.
function turn(dx, dy) {
  const middle = ranges.map(([low, high]) => (low + high) / 2), [x, y] = turned(middle), sin = Math.sin(pitch);
  const across = view.x - x, along = sin > 0.2 ? (view.y - y) / sin : 0;
  const pivot = [middle[0] + Math.cos(yaw) * across + Math.sin(yaw) * along, middle[1] - Math.sin(yaw) * across + Math.cos(yaw) * along, middle[2]];
  const before = project(pivot);
  [yaw, pitch] = [yaw + dx / 200, clamp(pitch + dy / 200, 0, Math.PI / 2)];
  const after = project(pivot);
  view.pan(before[0] - after[0], before[1] - after[1]);
}

function choose(number) {
  chosen = clamp(number, 0, data.keyframes.length - 1);
  const { index, recording, camera, seconds, landmarks: seen } = data.keyframes[chosen], thumbnail = data.thumbnails[index];
  const position = [0, 1, 2].map((axis) => (triple(stored, chosen)[axis] + data.origin[axis]).toFixed(2));
  const rise = levelled([0, 1, 2].map((axis) => rotations[9 * chosen + 3 * axis + 2]))[2], tilt = Math.round(Math.asin(clamp(rise, -1, 1)) * 180 / Math.PI);
  byId("keyframe-title").textContent = `Keyframe ${index}`;
  byId("thumbnail").replaceChildren(thumbnail ? picture(thumbnail) : make("p.quiet", "No picture of it was kept."));
  byId("keyframe").replaceChildren(...[
    ["x, y, z", `${position.join(", ")}\u00a0${UNIT}`], ["looks", tilt ? `${Math.abs(tilt)}° ${tilt > 0 ? "up" : "down"}` : "level"],
    ["sees", counted(seen, "landmark")], ["recording", recording], ["camera", camera], ["stamp", `${seconds.toFixed(3)} s`],
  ].map((cells) => row(cells)));
}

const stored = unpack(data.positions), { facts } = data, half = Math.ceil(data.lines.length / 2);
const [across, along] = [0, 1].map((i) => `${length(sizes[i])} along ${"xyz"[data.axes[i]]}`);
byId("subject").textContent = facts.path;
byId("size").textContent = `About ${across} by ${along}, and ${length(sizes[2])} high; ${UP}. `
  + `It has ${counted(facts.keyframes, "keyframe")} and ${counted(facts.landmarks, "landmark")}, typically ${length(facts.scene_distance)} from the camera.`
  + (data.scaled ? "" : " It has no scale: its unit is not a metre.");
if (data.keyframes.length < facts.keyframes || landmarks.length / 3 < facts.landmarks) {
  byId("sampled").textContent = `An even sample is drawn: ${counted(data.keyframes.length, "keyframe")} and ${counted(landmarks.length / 3, "landmark")}.`;
}
fillKey("key", [[SHADES[0], "low landmark"], [SHADES[7], "high landmark"], ...COVERAGE.map(([, colour, text]) => [colour, text, "▷"])]);
byId("facts").append(...[data.lines.slice(0, half), data.lines.slice(half)].map((lines) => make("div", make("table.facts", ...lines.map((cells) => row(cells))))));
steer(view.canvas, {
  drag: (dx, dy, panning) => draw(panning ? view.pan(dx, dy) : turn(dx, dy)),
  zoom: (factor, point) => draw(view.zoom(factor, point)),
  click(point) {
    const found = nearest(point, data.keyframes.length, (i) => project(triple(positions, i)), 24);
    if (found >= 0) draw(choose(found));
  },
});
for (const name of Object.keys(ANGLES)) byId(name).onclick = () => look(name);
byId("previous").onclick = () => draw(choose(chosen - 1));
byId("next").onclick = () => draw(choose(chosen + 1));
addEventListener("resize", draw);
choose(0);
look("reset");
