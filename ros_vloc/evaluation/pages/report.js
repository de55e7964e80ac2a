// The verdict, the tables and the lists, and the controls that tie the page together.
const percent = (share) => `${Number((100 * share).toFixed(1))}%`;
const seconds = (value) => `${Number(value.toFixed(2))}\u00a0s`;
const degrees = (value) => `${digits(value, 2)}°`;
const milliseconds = (value) => `${value.toFixed(1)} ms`;
const thresholdName = (key) => key.replace(/(\d+)(c?m)_(\d+)deg/, "$1 $2 and $3°");
const LIMITS = {
  max_wrong: ["Wrong fixes", String], min_coverage: ["Frames with a fix", percent], max_gap: ["Longest time with no fix", seconds],
  min_recall: ["Frames within 5 cm and 5°", percent], max_median_error: ["Median error", length],
};

function fillVerdict() {
  const { fit, headline, checks, next_step, command } = figures.verdict;
  byId("verdict").style.setProperty("--tone", `var(--${fit === null ? "doubt" : fit ? "good" : "bad"})`);
  byId("headline").textContent = headline;
  byId("subject").textContent = `${figures.source} in the map ${figures.map} (runtime: ${figures.runtime})`;
  byId("checks").replaceChildren(...checks.map(({ run, key, value, limit, holds, given }) => {
    const [name, format] = LIMITS[key], [tone, sign] = holds === null ? ["doubt", "?"] : holds ? ["good", "✓"] : ["bad", "✕"];
    const bound = `${given ? "your limit: " : ""}${key.startsWith("min") ? "at least" : "at most"} ${format(limit)}`;
    return row([make(`span.${tone}`, sign), `${name}, ${run}`, make(`b.${tone}`, value === null ? "unknown" : format(value)), make("span.quiet", bound)]);
  }));
  byId("next-step").textContent = next_step;
  byId("command").textContent = command;
  byId("copy").hidden = !navigator.clipboard;
  byId("copy").onclick = () => navigator.clipboard.writeText(command).then(() => (byId("copy").textContent = "Copied"));
  const { longest_step_s, period_s } = shown.run.figures, pause = longest_step_s > Math.max(1, 3 * period_s) && longest_step_s;
  const caveats = [
    ...(data.scaled ? [] : ["The map has no scale, so errors and the limits on them are in its own unit, not in metres."]),
    ...(figures.source_is_in_map ? ["The map holds a recording of this name. If it is this one, the figures flatter the map: evaluate on another."] : []),
    ...(pause ? [`The recording pauses for up to ${seconds(pause)}. Only a --max-gap of your own counts that against it.`] : []),
    ...figures.left_out.map((text) => `Left out: ${text}`),
  ];
  byId("caveats").replaceChildren(...caveats.map((text) => make("p.doubt", text)));
  const worst = Object.values(runs).find((run) => run.wrong.length);
  byId("first-wrong").hidden = !worst;
  byId("first-wrong").onclick = () => visit(worst, worst.wrong[0]);
}

// Groups of rows: a label, a run's value, and how to write that. A row that no run has is left out.
function fillFigures(id, groups) {
  const cellOf = (valueOf, format) => (mode) => {
    const value = valueOf(figures.runs[mode]);
    return value === undefined || value === null ? "–" : format(value);
  };
  byId(id).replaceChildren(...Object.entries(groups).flatMap(([title, entries]) => {
    const rows = entries.map(([label, valueOf, format]) => [label, ...modes.map(cellOf(valueOf, format))])
      .filter((cells) => cells.slice(1).some((cell) => cell !== "–"));
    return rows.length ? [Object.assign(row([title, ...modes], "th"), { className: "group" }), ...rows.map((cells) => row(cells))] : [];
  }));
}

function fillComparison() {
  const [a, b] = [...data.axes].sort().map((axis) => "xyz"[axis]), any = Object.values(figures.runs);
  const recall = (key) => [`Within ${thresholdName(key)}`, (run) => run.recall?.[key], percent];
  const spread = (label, key, format) => [label, (run) => run[key], ({ q1, median, q3 }) => make("span", format(median), make("span.quiet", `${format(q1)} to ${format(q3)}`))];
  fillFigures("frame-figures", {
    "Of all frames": [
      ["Got a fix", (run) => run, (run) => `${run.fixes} of ${run.frames}`],
      recall(data.threshold),
      ["Time to first fix", (run) => run.time_to_first_fix_s ?? Infinity, (value) => (value < Infinity ? seconds(value) : "never")],
      ["Longest time with no fix", (run) => run.longest_gap_s, seconds],
      ["Computing, a frame", (run) => run.latency_ms.mean, milliseconds],
    ],
  });
  fillFigures("fix-figures", {
    "Of the fixes only": [
      ["Wrong", (run) => run, (run) => (run.recall ? make(run.wrong ? "span.bad" : "span", `${run.wrong} of ${run.fixes_with_truth}`) : run.fixes ? "unknown" : "no fixes")],
      ["Median error", (run) => run.position_error_m && run, (run) => `${length(run.position_error_m.median)}, ${degrees(run.angle_error_deg.median)}`],
      ["Largest error", (run) => run.position_error_m && run, (run) => `${length(run.position_error_m.max)}, ${degrees(run.angle_error_deg.max)}`],
      ["Truth in the claimed 95% region", (run) => run.covariance?.truth_within_95_percent_region, percent],
      ["Against odometry, fix to fix (median)", (run) => run.odometry_disagreement?.position_m.median, length],
    ],
  });
  fillFigures("figures", {
    "Of frames with truth": [
      ["Frames", (run) => run.frames_with_truth, String],
      ...Object.keys(any.find((run) => run.recall)?.recall ?? {}).map(recall),
      // A tracked frame is not searched for, so only the cold run tests retrieval.
      ...[1, 5, 10].map((k) => [`A right keyframe in the top ${k}`, (run) => (run === figures.runs.cold ? run.retrieval_top_k?.[k] : null), percent]),
    ],
    "Of the fixes: median and quartiles": [
      spread("Position error", "position_error_m", length),
      spread(`Error in ${a} and ${b}`, "horizontal_error_m", length),
      spread("Angle error", "angle_error_deg", degrees),
      spread("The same, less roll", "direction_error_deg", degrees),
      [`Mean of |d${a}| + |d${b}|`, (run) => run.mean_abs_dx_plus_dy_m, length],
    ],
    "Computing, a frame": [
      ...[...new Set(any.flatMap((run) => Object.keys(run.stage_ms)))].map((stage) => [capital(stage), (run) => run.stage_ms[stage], milliseconds]),
      ["All, 95th percentile", (run) => run.latency_ms.p95, milliseconds],
    ],
  });
}

function fillList(id, items, otherwise) {
  const entry = ([mark, title, text, onclick]) => make("li", mark, make("div", make("p", ...title), make("p.quiet", text)), button("Show", onclick));
  byId(id).replaceChildren(...(items.length ? items.map(entry) : [make("li.quiet", otherwise)]));
}

function fillLists() {
  const { run } = shown, placed = Number.isFinite(run.positions[0]), MOST_WRONG = 50;
  const causes = { ...data.reasons, wrong: "the fixes are wrong", rough: `the fixes are over ${length(data.bands[1])} off` };
  fillList("weak", run.figures.weak_places.map((place, i) => [
    make("span.badge", `${i + 1}`),
    [make("b", `${place.failed} of ${place.frames} frames failed`), ` near ${data.axes.map((axis) => `${"xyz"[axis]}\u00a0=\u00a0${Number(place.position[axis].toFixed(1))}`).join(", ")}\u00a0${UNIT}: ${causes[place.cause]}.`],
    remedy(place.advice),
    () => showWeakPlace(i),
  ]), placed ? "None on this path." : "With no fix and no truth, the frames cannot be placed.");
  const counts = new Map();
  run.grades.forEach((grade, i) => {
    if (grade !== REFUSED) return;
    const { outcome, advice } = run.note(i), key = outcome + advice;
    counts.set(key, { outcome, advice, count: 1 + (counts.get(key)?.count ?? 0) });
  });
  fillList("refusals", [...counts.values()].sort((a, b) => b.count - a.count).map(({ outcome, advice, count }) => [
    "",
    [make("b", counted(count, "frame")), `: ${data.reasons[outcome]} (`, make("code", outcome), ")."],
    remedy(advice),
    () => visit(run, run.next(shown.index, (i) => run.note(i).outcome === outcome && run.note(i).advice === advice)),
  ]), "None: each frame got a fix.");
  byId("wrong-section").hidden = !run.wrong.length;
  byId("wrong-title").textContent = `${counted(run.wrong.length, "wrong fix", "wrong fixes")}${run.wrong.length > MOST_WRONG ? `; the first ${MOST_WRONG}` : ""}`;
  fillList("wrong", run.wrong.slice(0, MOST_WRONG).map((i) => [
    "", [make("b", `Frame ${i * run.every}`), `: ${errorOf(run, i)}.`], `It claimed to be within ${length(run.bounds[i])}.`, () => visit(run, i),
  ]));
  byId("next-failure").disabled = !run.grades.some((grade) => grade >= ROUGH);
}

function fillRun() {
  const { run } = shown, grades = [...new Set(run.grades)];
  for (const mode of modes) byId(`mode-${mode}`).setAttribute("aria-pressed", mode === run.mode);
  byId("mode-note").textContent = run.every > 1 ? `This run took one frame in ${run.every}.` : "";
  const weak = run.figures.weak_places.length ? [[WEAK, "weak place", "◯"]] : [];
  fillKey("plan-key", [...gradeKey(grades), ...weak, [INK, "this frame", "◯"], [KEYFRAME, "its keyframes", "■"], ["#9db6e8", "keyframe", "▪"], ["#aab2bf", "landmark", "·"]]);
  fillKey("fix-key", gradeKey(Object.values(runs).flatMap((each) => [...new Set(each.grades)])));
  byId("fix-key").prepend("Frames:");
  byId("plan-guess").hidden = run.figures.frames_with_truth === run.count || !grades.includes(REFUSED) || !run.figures.fixes;
  fillTimelineKey();
  fillLists();
  drawTimeline();
}

// With no index the frame and the view stay as they are.
function show(run, index) {
  const changed = run !== shown.run;
  shown.run = run;
  if (index !== undefined) {
    shown.frame = clamp(index, 0, run.count - 1) * run.every;
    revealOnPlan();
  }
  if (changed) fillRun();
  fillFrame();
  drawPlan();
  placeCursor();
}

function visit(run, index) {
  show(run, index);
  byId("explorer").scrollIntoView({ block: "start" });
}

// From the list the page goes to the plan, and from the plan to the list.
function showWeakPlace(number, fromPlan = false) {
  const items = [...byId("weak").children];
  items.forEach((item, i) => item.setAttribute("aria-current", i === number));
  (fromPlan ? show : visit)(shown.run, shown.run.figures.weak_places[number].first_frame);
  if (fromPlan) items[number].scrollIntoView({ block: "nearest" });
}

const step = (frames) => show(shown.run, shown.index + frames);
byId("mode-buttons").append(...modes.flatMap((mode) => [Object.assign(button(capital(mode), () => show(runs[mode])), { id: `mode-${mode}` }), " "]));
byId("frame").oninput = (event) => show(shown.run, Number(event.target.value));
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("next-failure").onclick = () => show(shown.run, shown.run.next(shown.index, (i) => shown.run.grades[i] >= ROUGH));
addEventListener("keydown", (event) => {
  const frames = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!frames || event.altKey || event.ctrlKey || event.metaKey || byId("enlarged").open) return;
  event.preventDefault();
  step(frames);
});
byId("tolerance").textContent = length(figures.tolerance_m);
byId("rough").textContent = length(data.bands[1]);
fillVerdict();
fillComparison();
fillRun();
fillFrame();
planView.measure();
fitPlan();
// An observer also calls once at the start.
for (const [id, draw] of Object.entries({ timeline: drawTimeline, matches: drawMatches, plan: drawPlan })) new ResizeObserver(draw).observe(byId(id));
