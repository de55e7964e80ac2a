// Strips for each run's fixes and for the state, over the shown run's error and the bound that it claimed.
const STATES = { tracking: "#1a9850", coasting: "#f2a007", searching: "#9aa3b1", lost: "#4a5261" };
const BOUND = "#c5d5f3", LEFT = 66, STRIP = 20, CHART = 104;
const timeline = byId("timeline"), duration = Math.max(...modes.map((mode) => runs[mode].times.at(-1)), 1e-3);
const strips = [
  ...modes.map((mode) => ({ name: mode, run: runs[mode], colours: GRADES.map(([colour]) => colour), levelOf: (i) => runs[mode].grades[i] })),
  ...(runs.tracking ? [{
    name: "state", run: runs.tracking, colours: Object.values(STATES),
    levelOf: (i) => Object.keys(STATES).indexOf(runs.tracking.note(i).state),
  }] : []),
];
const chartTop = strips.length * STRIP + 10;
timeline.style.height = `${chartTop + CHART + 22}px`;

// Whole decades that hold both runs' errors and bounds, and the error that is wrong.
const decades = (() => {
  const sets = Object.values(runs).flatMap((run) => [run.bounds, run.errors.filter((_, i) => i % 2 === 0)]);
  const top = Math.ceil(Math.log10(Math.max(1.5 * figures.tolerance_m, ...sets.map((values) => quantile(values, 1)))));
  const low = Math.min(figures.tolerance_m / 10, ...sets.map((values) => quantile(values, 0.1) || Infinity));
  return [Math.max(top - 5, Math.floor(Math.log10(low))), top];
})();
const heightOf = (metres) => chartTop + CHART * clamp((decades[1] - Math.log10(metres)) / (decades[1] - decades[0]), 0, 1);

// The pixels from `left` to `right` that each frame has, and the scale of seconds.
function timeScale() {
  const width = timeline.clientWidth - LEFT - 8, pad = duration / Math.max(...modes.map((mode) => runs[mode].count)) / 2;
  const xOf = (seconds) => LEFT + width * (seconds + pad) / (duration + 2 * pad);
  // Halfway to the next frame on that side, but not across a pause in the recording.
  const edge = (run, i, side) => {
    const reach = Math.min(Math.abs((run.times[i + side] ?? Infinity) - run.times[i]) / 2, run.figures.period_s || duration);
    return Math.round(clamp(xOf(run.times[i] + side * reach), LEFT, LEFT + width));
  };
  return { width, xOf, spanOf: (run, i) => [edge(run, i, -1), Math.max(edge(run, i, 1), edge(run, i, -1) + 1)] };
}

// For each column of pixels, the largest value of the frames in it: no failure hides in a long run.
function worstByColumn(run, spanOf, valueOf) {
  const worst = new Float32Array(timeline.clientWidth).fill(-1);
  for (let i = 0; i < run.count; i++) {
    const [left, right] = spanOf(run, i), value = valueOf(i);
    for (let x = left; x < right; x++) if (value > worst[x] && value < Infinity) worst[x] = value;
  }
  return worst;
}

function drawTimeline() {
  const pen = penOf(timeline), { width, xOf, spanOf } = timeScale(), { run } = shown, bottom = chartTop + CHART;
  const fill = (colour, ...box) => Object.assign(pen, { fillStyle: colour }).fillRect(...box);
  strips.forEach((strip, i) => {
    write(pen, strip.name, [LEFT - 8, i * STRIP + 8], strip.name === run.mode ? INK : QUIET, "right");
    worstByColumn(strip.run, spanOf, strip.levelOf).forEach((level, x) => level >= 0 && fill(strip.colours[level], x, i * STRIP, 1.5, STRIP - 4));
  });
  worstByColumn(run, spanOf, (i) => run.bounds[i]).forEach((bound, x) => bound >= 0 && fill(BOUND, x, heightOf(bound), 1.5, bottom - heightOf(bound)));
  for (let decade = decades[0]; decade <= decades[1]; decade++) {
    const y = heightOf(10 ** decade);
    line(pen, [[LEFT, y], [LEFT + width, y]], "#1b233018");
    write(pen, length(10 ** decade), [LEFT - 8, y], QUIET, "right");
  }
  const step = roundStep(duration * 70 / width);
  for (let i = 0; i * step <= duration && xOf(i * step) < LEFT + width - 12; i++) write(pen, `${digits(i * step)} s`, [xOf(i * step), bottom + 14], QUIET);
  if (run.figures.recall) {
    pen.setLineDash([5, 4]);
    line(pen, [LEFT, LEFT + width].map((x) => [x, heightOf(figures.tolerance_m)]), GRADES[WRONG][0]);
    pen.setLineDash([]);
  }
  const middleOf = (_, i) => [Math.round(xOf(run.times[i])), Math.round(xOf(run.times[i])) + 1];
  worstByColumn(run, middleOf, (i) => run.errors[2 * i]).forEach((error, x) => error >= 0 && disc(pen, [x, heightOf(error)], 1.7, INK));
  for (const i of run.wrong) cross(pen, [xOf(run.times[i]), heightOf(run.errors[2 * i])], 4, GRADES[WRONG][0], 2.5);
  placeCursor();
}

function placeCursor() {
  byId("cursor").style.left = `${timeScale().xOf(shown.run.times[shown.index]) - 1}px`;
}

function fillTimelineKey() {
  const errors = shown.run.figures.recall ? [[INK, "error"], [GRADES[WRONG][0], `wrong, over ${length(figures.tolerance_m)}`, "┄"]] : [];
  fillKey("error-key", [...errors, [BOUND, "the bound that the fix claims (95%)"]]);
  fillKey("state-key", runs.tracking ? Object.entries(STATES).map(([name, colour]) => [colour, name]) : []);
  byId("state-key").prepend(runs.tracking ? "State:" : "");
  byId("error-key").prepend(`${capital(shown.run.mode)} run:`);
}

timeline.onpointerdown = timeline.onpointermove = (event) => {
  if (!event.buttons) return;
  timeline.setPointerCapture(event.pointerId);
  const strip = event.type === "pointerdown" && strips[Math.floor(event.offsetY / STRIP)], run = strip ? strip.run : shown.run;
  const { xOf } = timeScale();
  show(run, nearest([event.offsetX, 0], run.count, (i) => [xOf(run.times[i]), 0], Infinity));
};
