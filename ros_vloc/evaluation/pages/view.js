// Coverage: how many landmarks each keyframe sees.
const COVERAGE = [[50, "#d7191c", "keyframe with under 50 landmarks"], [150, "#f2b705", "under 150"], [Infinity, "#1a9850", "more"]];
const [landmarks, positions, rotations, seen] = ["landmarks", "positions", "rotations", "seen"].map((name) => unpack(data[name]));
const canvas = byId("scene");
// The axis nearest the cameras' up, and the two that lie level.
const upAxis = data.up.map(Math.abs).indexOf(Math.max(...data.up.map(Math.abs))), upSign = Math.sign(data.up[upAxis]) || 1;
const [first, second] = upSign > 0 ? [(upAxis + 1) % 3, (upAxis + 2) % 3] : [(upAxis + 2) % 3, (upAxis + 1) % 3];
const ranges = (values) => Float32Array.from({ length: values.length / 3 }, (_, i) => Math.hypot(...values.subarray(3 * i, 3 * i + 3)));
const radius = Math.max(quantile(ranges(landmarks), 0.9), quantile(ranges(positions), 1), 0.1);
const heights = landmarks.filter((_, i) => i % 3 === upAxis).map((value) => value * upSign);
const [floor, ceiling] = [quantile(heights, 0.02), quantile(heights, 0.98)];
const view = { yaw: 0.5, pitch: 0.9, scale: 0.5 * canvas.height / radius, x: canvas.width / 2, y: canvas.height / 2 };

function draw() {
  const pen = canvas.getContext("2d");
  const [cy, sy, cp, sp] = [Math.cos(view.yaw), Math.sin(view.yaw), Math.cos(view.pitch), Math.sin(view.pitch)];
  const project = (values, at) => {
    const a = values[at + first], b = values[at + second], height = values[at + upAxis] * upSign;
    return [view.x + (cy * a - sy * b) * view.scale, view.y - (sp * (sy * a + cy * b) + cp * height) * view.scale];
  };
  pen.clearRect(0, 0, canvas.width, canvas.height);
  const shades = Array.from({ length: 8 }, (_, level) => `hsl(${250 - 9 * level} 45% ${28 + 5 * level}%)`);
  heights.forEach((height, i) => {
    pen.fillStyle = shades[Math.max(0, Math.min(7, Math.floor(8 * (height - floor) / (ceiling - floor + 1e-6))))];
    pen.fillRect(...project(landmarks, 3 * i), 2, 2);
  });
  pen.lineWidth = 2;
  const size = radius / 30;
  seen.forEach((count, k) => {
    const corner = (x, y) => project([0, 1, 2].map((row) => {
      const turn = rotations.subarray(9 * k + 3 * row);
      return positions[3 * k + row] + size * (0.6 * x * turn[0] + 0.45 * y * turn[1] + turn[2]);
    }), 0);
    const centre = project(positions, 3 * k), corners = [corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)];
    pen.strokeStyle = COVERAGE.find(([limit]) => count < limit)[1];
    pen.beginPath();
    corners.forEach((point, i) => {
      pen.moveTo(...centre);
      pen.lineTo(...point);
      pen.lineTo(...corners[(i + 1) % 4]);
    });
    pen.stroke();
  });
}

byId("subject").textContent = `${data.facts.path}: ${data.facts.keyframes} keyframes, ${data.facts.landmarks} landmarks`;
fillLegend([["hsl(220 45% 45%)", "landmark, lighter with height"], ...COVERAGE.map(([, colour, text]) => [colour, text])]);
fillTable("facts", Object.entries(data.facts).map(([name, value]) => [name.replaceAll("_", " "), typeof value === "string" ? value : JSON.stringify(value)]));
steer(canvas, (dx, dy, panning) => {
  Object.assign(view, panning ? { x: view.x + dx, y: view.y + dy } : { yaw: view.yaw + dx / 300, pitch: view.pitch + dy / 300 });
  draw();
}, (factor) => {
  view.scale *= factor;
  draw();
});
draw();
