const BANDS = [
  [0.02, "#1a9850", "within 2 cm"], [0.05, "#91cf60", "5 cm"], [0.25, "#f2b705", "25 cm"],
  [0.5, "#fc8d59", "50 cm"], [Infinity, "#d7191c", "wrong"],
];
const NO_FIX = "#30343c", NO_TRUTH = "#2c7bb6", WEAK = "#b0179b";
const landmarks = unpack(data.landmarks), keyframes = unpack(data.keyframes);
const plan = byId("plan"), view = {};
let run, figures, current = 0;

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const jpeg = (text) => `data:image/jpeg;base64,${text}`;
const quartiles = (spread, scale, unit) =>
  spread ? ["q1", "median", "q3"].map((key) => (scale * spread[key]).toFixed(2)).join(" / ") + unit : "none";
const toScreen = (x, y) => [plan.width / 2 + (x - view.x) * view.scale, plan.height / 2 - (y - view.y) * view.scale];
const position = (index) => toScreen(run.positions[2 * index], run.positions[2 * index + 1]);
const failed = (index) => run.errors[2 * index] > 0.25 || run.errors[2 * index + 1] > 10;

function colourOf(index) {
  const metres = run.errors[2 * index], degrees = run.errors[2 * index + 1];
  if (metres === Infinity) return NO_FIX;
  if (Number.isNaN(metres)) return NO_TRUTH;
  return BANDS.find(([limit]) => (degrees > 10 ? Infinity : metres) <= limit)[1];
}

function fitView() {
  const ranges = [0, 1].map((axis) => {
    const along = (values) => values.filter((_, i) => i % 2 === axis);
    const ends = [[landmarks, 0.03], [keyframes, 0], [run.positions, 0]]
      .flatMap(([values, share]) => [quantile(along(values), share), quantile(along(values), 1 - share)]);
    return [Math.min(...ends), Math.max(...ends)];
  });
  [view.x, view.y] = ranges.map(([low, high]) => (low + high) / 2);
  view.scale = 0.88 * Math.min(...ranges.map(([low, high], axis) => [plan.width, plan.height][axis] / (high - low + 0.01)));
}

function drawPlan() {
  const pen = plan.getContext("2d");
  const square = ([x, y], side) => pen.fillRect(x - side / 2, y - side / 2, side, side);
  const ring = ([x, y], radius, colour) => {
    pen.strokeStyle = colour;
    pen.lineWidth = 3;
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.stroke();
  };
  pen.clearRect(0, 0, plan.width, plan.height);
  for (const [points, colour, side] of [[landmarks, "#b6bdc9", 2], [keyframes, "#8fa7d6", 6]]) {
    pen.fillStyle = colour;
    for (let i = 0; i < points.length; i += 2) square(toScreen(points[i], points[i + 1]), side);
  }
  // Failures last, so that a good pass through the same place does not hide them.
  for (const late of [false, true]) {
    for (let i = 0; i < run.times.length; i++) {
      if (failed(i) !== late) continue;
      pen.fillStyle = colourOf(i);
      square(position(i), 9);
    }
  }
  for (const place of figures.weak_places) {
    const [x, y] = data.axes.map((axis) => place.position[axis] - data.origin[axis]);
    ring(toScreen(x, y), Math.max(16, Math.min(60, 0.4 * view.scale)), WEAK);
  }
  ring(position(current), 13, "#000");
  const metres = 10 ** Math.floor(Math.log10(plan.width / 3 / view.scale));
  pen.fillStyle = "#1d2430";
  pen.fillRect(24, plan.height - 24, metres * view.scale, 4);
  pen.font = "24px sans-serif";
  pen.fillText(`${metres} m`, 24, plan.height - 34);
}

function drawPicture(index, image) {
  const canvas = byId("picture"), pen = canvas.getContext("2d");
  canvas.height = Math.round(canvas.width / run.aspect);
  pen.fillStyle = "#444";
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = "#fff";
  pen.font = "16px sans-serif";
  if (image) pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  else pen.fillText("Matches only: a long run keeps the pictures of some frames.", 12, 24);
  for (let i = run.matchEnds[index - 1] ?? 0; i < run.matchEnds[index]; i += 3) {
    pen.fillStyle = `hsl(${120 * (1 - run.matches[i + 2] / 255)} 100% 50%)`;
    pen.fillRect(run.matches[i] * canvas.width / 255 - 2, run.matches[i + 1] * canvas.height / 255 - 2, 5, 5);
  }
}

function showFrame(index) {
  byId("frame").value = current = index;
  const name = run.outcomeNames[run.outcomes[index]], metres = run.errors[2 * index];
  const error = Number.isNaN(metres) ? "" : `, ${(100 * metres).toFixed(1)} cm and ${run.errors[2 * index + 1].toFixed(2)}° off`;
  byId("frame-title").textContent = `Frame ${index}, at ${run.times[index].toFixed(2)} s`;
  byId("outcome").textContent = metres === Infinity
    ? `No fix (${name}): ${data.reasons[name]}.`
    : `Fix (${name}) from ${run.inliers[index]} matches${error}.`;
  const candidates = [...run.candidates.slice(5 * index, 5 * index + 5)].filter((keyframe) => keyframe >= 0);
  byId("candidates").replaceChildren(...candidates.map((keyframe) => {
    const figure = make("figure", make("figcaption", `keyframe ${keyframe}`));
    if (data.thumbnails[keyframe]) figure.prepend(Object.assign(new Image(), { src: jpeg(data.thumbnails[keyframe]), alt: "" }));
    return figure;
  }));
  drawPicture(index, null);
  if (run.pictures[index]) {
    const image = Object.assign(new Image(), { src: jpeg(run.pictures[index]) });
    image.onload = () => current === index && drawPicture(index, image);
  }
  drawPlan();
}

function figureRows() {
  const rows = [
    ["Time to first fix", figures.time_to_first_fix_s === null ? "never" : `${figures.time_to_first_fix_s.toFixed(2)} s`],
    ["Longest gap", `${figures.longest_gap_s.toFixed(2)} s`],
  ];
  const odometry = figures.odometry_disagreement;
  if (odometry) rows.push(["Against odometry, fix to fix (quartiles)", quartiles(odometry.position_m, 100, " cm")]);
  if (!figures.recall) return [...rows, ["Errors", "unknown: no ground truth"]];
  const sum = figures.mean_abs_dx_plus_dy_m, covariance = figures.covariance;
  return [
    ...Object.entries(figures.recall).map(([name, share]) => [`Within ${name.replace("_", " and ").replace("deg", "°")}`, percent(share)]),
    ["Position error (quartiles)", quartiles(figures.position_error_m, 100, " cm")],
    [`Horizontal error, ${data.figures.up} up (quartiles)`, quartiles(figures.horizontal_error_m, 100, " cm")],
    ["Mean of |dx| + |dy|", sum === null ? "none" : `${(100 * sum).toFixed(2)} cm`],
    ["Angle error (quartiles)", quartiles(figures.angle_error_deg, 1, "°")],
    ["Direction error (quartiles)", quartiles(figures.direction_error_deg, 1, "°")],
    ["A right candidate in the top 1 / 2 / 5 / 10", Object.values(figures.retrieval_top_k).map(percent).join(" / ")],
    ["Truth inside the 95% region", covariance ? percent(covariance.truth_within_95_percent_region) : "none"],
    ...rows,
  ];
}

function showFigures() {
  const tiles = [[`${figures.fixes} of ${figures.frames}`, "frames got a fix"], [`${figures.latency_ms.mean.toFixed(1)} ms`, "a frame"]];
  if (figures.recall) tiles.push([percent(figures.recall["5cm_5deg"]), "within 5 cm and 5°"], [`${figures.wrong}`, "wrong fixes"]);
  if (figures.position_error_m) tiles.push([`${(100 * figures.position_error_m.median).toFixed(2)} cm`, "median error"]);
  byId("tiles").replaceChildren(...tiles.map(([value, label]) => make("div", make("b", value), label)));
  fillTable("figures", figureRows());
  const weak = figures.weak_places.map((place) => [
    `near ${place.position.join(", ")}`,
    `${place.failed} of ${place.frames} frames failed`,
    Object.assign(make("button", "Show"), { onclick: () => showFrame(place.first_frame) }),
  ]);
  fillTable("weak", weak.length ? weak : [["Nowhere on this path."]]);
  const refusals = Object.entries(figures.refusals).map(([name, count]) => [`${count} × ${data.reasons[name]}`]);
  fillTable("refusals", [...(refusals.length ? refusals : [["None."]]), ...data.figures.left_out.map((line) => [`Left out: ${line}`])]);
  const times = [...Object.entries(figures.stage_ms), ["95th percentile of the whole", figures.latency_ms.p95]];
  fillTable("stages", times.map(([stage, ms]) => [stage, `${ms.toFixed(1)} ms`]));
  const bands = figures.recall ? BANDS.map(([, colour, text]) => [colour, text]) : [[NO_TRUTH, "fix"]];
  fillLegend([...bands, [NO_FIX, "no fix"], ["#8fa7d6", "keyframe"], [WEAK, "weak place"]]);
}

function showMode(mode) {
  const kinds = {
    outcomes: Uint8Array, matches: Uint8Array, inliers: Int32Array, candidates: Int32Array, matchEnds: Int32Array,
    times: Float32Array, positions: Float32Array, errors: Float32Array,
  };
  run = { ...data.runs[mode] };
  for (const [name, Kind] of Object.entries(kinds)) run[name] = unpack(run[name], Kind);
  figures = data.figures.runs[mode];
  for (const button of byId("modes").children) button.setAttribute("aria-pressed", button.textContent === mode);
  byId("frame").max = run.times.length - 1;
  fitView();
  showFigures();
  showFrame(0);
}

byId("subject").textContent = `${data.figures.source} in ${data.figures.map}, under ${data.figures.runtime}`;
byId("modes").append(...Object.keys(data.runs).map((mode) => Object.assign(make("button", mode), { onclick: () => showMode(mode) })));
byId("frame").oninput = (event) => showFrame(Number(event.target.value));
byId("next-failure").onclick = () => {
  const count = run.times.length;
  for (let step = 1; step <= count; step++) if (failed((current + step) % count)) return showFrame((current + step) % count);
};
plan.onclick = (event) => {
  const scale = plan.width / plan.clientWidth;
  let best = current, least = 30;
  for (let i = 0; i < run.times.length; i++) {
    const [x, y] = position(i), distance = Math.hypot(x - event.offsetX * scale, y - event.offsetY * scale);
    if (distance < least) [best, least] = [i, distance];
  }
  showFrame(best);
};
steer(plan, (dx, dy) => {
  view.x -= dx / view.scale;
  view.y += dy / view.scale;
  drawPlan();
}, (factor) => {
  view.scale *= factor;
  drawPlan();
});
showMode(Object.keys(data.runs)[0]);
