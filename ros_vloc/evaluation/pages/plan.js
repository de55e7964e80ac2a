// The path over the map, from above.
const landmarks = unpack(data.landmarks), keyframes = unpack(data.keyframes);
const planView = new View(byId("plan"));
const onPlan = (points, index) => planView.toScreen(points[2 * index], points[2 * index + 1]);
const centreOf = (place) => data.axes.map((axis) => place.position[axis] - data.origin[axis]);
const radiusOf = (place) => Math.max(13, place.radius_m * planView.scale + 8);

function badgeOf(place) {
  const [x, y] = planView.toScreen(...centreOf(place)), offset = radiusOf(place) * Math.SQRT1_2 + 3;
  return [clamp(x + offset, Math.min(x, 12), Math.max(x, planView.width - 12)), Math.max(y - offset, Math.min(y, 12))];
}

// The paths come first: a drive through one room of a large map would be a speck on the whole.
function fitPlan(wholeMap = false) {
  const paths = Object.values(runs).filter((run) => Number.isFinite(run.positions[0])).map((run) => run.positions);
  const rangesOf = (lists) => [0, 1].map((axis) => rangeOf(lists, axis));
  const all = rangesOf([...paths, data.extent]), margin = 10 * figures.tolerance_m;
  const near = () => rangesOf(paths).map(([low, high], axis) => [Math.max(low - margin, all[axis][0]), Math.min(high + margin, all[axis][1])]);
  planView.fit(...(wholeMap || !paths.length ? all : near()));
}

// Pans only if the frame would be out of sight.
function revealOnPlan() {
  const [x, y] = onPlan(shown.run.positions, shown.index);
  if (x < 0 || y < 0 || x > planView.width || y > planView.height) planView.pan(planView.width / 2 - x, planView.height / 2 - y);
}

function drawPlanGrid(pen) {
  const { width, height } = planView, step = roundStep(30 / planView.scale);
  const corners = [planView.toMetres([0, height]), planView.toMetres([width, 0])];
  data.axes.forEach((axis, side) => {
    const origin = data.origin[axis];
    for (let at = Math.ceil((corners[0][side] + origin) / step) * step - origin; at < corners[1][side]; at += step) {
      const [x, y] = planView.toScreen(at, at);
      line(pen, side ? [[0, y], [width, y]] : [[x, 0], [x, height]], "#eceff3");
    }
  });
  const [across, up] = data.axes.map((axis) => "xyz"[axis]);
  byId("plan-scale").textContent = `Squares of ${length(step)}; ${across} is to the right and ${up} up the page.`;
}

function drawPlan() {
  planView.measure();
  const pen = penOf(planView.canvas), { run, index } = shown;
  drawPlanGrid(pen);
  for (const [points, colour, side] of [[landmarks, "#aab2bf", 1.3], [keyframes, "#9db6e8", 3.5]]) {
    pen.fillStyle = colour;
    for (let i = 0; i < points.length / 2; i++) {
      const [x, y] = onPlan(points, i);
      pen.fillRect(x - side / 2, y - side / 2, side, side);
    }
  }
  for (const place of run.figures.weak_places) {
    const centre = planView.toScreen(...centreOf(place));
    disc(pen, centre, radiusOf(place), `${WEAK}12`);
    ring(pen, centre, radiusOf(place), WEAK, 1.2);
  }
  // The worst last, so that a good pass through the same place does not hide them.
  for (let grade = FINE; grade < WRONG; grade++) {
    const drawn = new Set();
    for (let i = 0; i < run.count; i++) {
      if (run.grades[i] !== grade) continue;
      const [x, y] = onPlan(run.positions, i), pixel = Math.round(x) + 1e5 * Math.round(y);
      if (!drawn.has(pixel)) disc(pen, [x, y], 3, GRADES[grade][0]);
      drawn.add(pixel);
    }
  }
  run.wrong.forEach((i, number) => {
    if (number < 300 || i === index) line(pen, [onPlan(run.positions, i), onPlan(run.claimed, number)], `${GRADES[WRONG][0]}88`);
    cross(pen, onPlan(run.positions, i), 5, GRADES[WRONG][0], 3);
  });
  pen.font = "bold 11px system-ui, sans-serif";
  drawCandidates(pen, run.candidatesOf(index), [onPlan(run.positions, index), ...run.figures.weak_places.map(badgeOf)]);
  ring(pen, onPlan(run.positions, index), 8, "#fff", 5);
  ring(pen, onPlan(run.positions, index), 8, INK, 2.5);
  run.figures.weak_places.forEach((place, i) => {
    disc(pen, badgeOf(place), 10, WEAK);
    write(pen, i + 1, badgeOf(place), "#fff");
  });
}

// Neighbouring keyframes would hide each other's numbers, so each number stands off where there is most room.
function drawCandidates(pen, candidates, taken) {
  const room = ([x, y]) => Math.min(...taken.map(([a, b]) => Math.hypot(a - x, b - y)).filter(Number.isFinite));
  for (const { keyframe, rank, used } of candidates) {
    const [x, y] = onPlan(keyframes, keyframe), colour = used ? KEYFRAME : "#6c7789";
    const around = Array.from({ length: 12 }, (_, i) => [x + 28 * Math.cos(i * Math.PI / 6), y + 28 * Math.sin(i * Math.PI / 6)]);
    const label = around.reduce((best, point) => (room(point) > room(best) ? point : best));
    taken.push(label, [x, y]);
    line(pen, [[x, y], label], colour);
    disc(pen, [x, y], 2.5, colour);
    pen.fillRect(label[0] - 8, label[1] - 8, 16, 16);
    write(pen, rank, label, "#fff");
  }
}

steer(planView.canvas, {
  drag: (dx, dy) => drawPlan(planView.pan(dx, dy)),
  zoom: (factor, point) => drawPlan(planView.zoom(factor, point)),
  click(point) {
    const { run } = shown, places = run.figures.weak_places;
    const place = nearest(point, places.length, (i) => badgeOf(places[i]), 11);
    const index = nearest(point, run.count, (i) => onPlan(run.positions, i));
    if (place >= 0) showWeakPlace(place, true);
    else if (index >= 0) show(run, index);
  },
});
byId("fit-path").onclick = () => drawPlan(fitPlan());
byId("fit-map").onclick = () => drawPlan(fitPlan(true));
