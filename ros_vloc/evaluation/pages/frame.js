// One frame: its picture and matches, what became of it, and the keyframes that it was held against.
const CLOSE = "#28e65a", LOOSE = "#ffd700", REJECTED = "#ff8c28";
const STAGES = {
  coarse: "Found by the coarse pass, on a smaller picture", fine: "Found by the fine pass",
  learned: "Found by the learned matcher", tracked: "Tracked from the frame before",
};

// A refusal's and a wrong fix's matches are crosses: green dots would vouch for a pose that is no good.
function drawMatches() {
  const { run, index } = shown, canvas = byId("matches"), pen = penOf(canvas), grade = run.grades[index];
  const matches = run.matches.subarray(run.matchEnds[index - 1] ?? 0, run.matchEnds[index]);
  const crossed = { [REFUSED]: [REJECTED, "of a pose that was rejected"], [WRONG]: [GRADES[WRONG][0], "led to the wrong pose"] }[grade];
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  // Smaller where there are many, so that the picture shows through.
  const size = clamp(Math.sqrt(width * height / matches.length) / 12, 0.5, 1);
  let loose = 0;
  for (let i = 0; i < matches.length; i += 3) {
    const point = [matches[i] * width / 255, matches[i + 1] * height / 255];
    loose += matches[i + 2];
    if (crossed) {
      cross(pen, point, 3.5 * size, "#000", 3.5 * size);
      cross(pen, point, 3 * size, crossed[0], 2 * size);
    } else {
      disc(pen, point, 3.2 * size, "#000");
      disc(pen, point, 2.4 * size, matches[i + 2] ? LOOSE : CLOSE);
    }
  }
  const drawn = matches.length / 3, total = run.inliers[index];
  const entries = crossed ? [[...crossed, "✕"]] : [[CLOSE, `${drawn - loose} fit closely`], [LOOSE, `${loose} loosely`]];
  fillKey("match-key", total ? entries : []);
  byId("match-key").prepend(total ? `${counted(total, "match", "matches")}${drawn < total ? `, ${drawn} drawn` : ""}:` : "No matches.");
}

function describeOutcome() {
  const { run, index } = shown, { outcome, advice, state } = run.note(index), grade = run.grades[index];
  const claim = `It claims to be within ${length(run.bounds[index])}.`;
  const how = `${STAGES[outcome] ?? `Found at the stage “${outcome}”`}${run.mode === "tracking" ? `; the state is ${state}` : ""}.`;
  if (grade === REFUSED) return [make("p", make("b", "No fix: "), `${data.reasons[outcome]}.`), make("p.quiet", remedy(advice))];
  const title = grade === WRONG ? make("b.bad", "Wrong fix: ") : make("b.good", "Fix: ");
  const error = grade === UNCHECKED ? "no truth to hold it against" : errorOf(run, index);
  return [make("p", title, `${error}. ${claim}`), make("p.quiet", how)];
}

function enlarge({ keyframe, rank }) {
  const frame = shown.index * shown.run.every;
  const figure = (text, caption) => make("figure", text ? picture(text) : make("p", "No picture was kept."), make("figcaption", caption));
  byId("pair").replaceChildren(figure(data.pictures[frame], `Frame ${frame}`), figure(data.thumbnails[keyframe], `Number ${rank}: keyframe ${keyframe}`));
  byId("enlarged").showModal();
}

function fillCandidates() {
  const { run, index } = shown, candidates = run.candidatesOf(index);
  const title = run.note(index).searched ? "Likeliest keyframes, best first" : "Keyframes followed, with no search";
  const blue = candidates.some(({ used }) => used) ? " Blue ones gave matches." : "";
  byId("candidates-title").textContent = candidates.length ? `${title}.${blue} Click to enlarge.` : "No keyframe was looked at.";
  byId("candidates").replaceChildren(...candidates.map((candidate) => {
    const thumbnail = data.thumbnails[candidate.keyframe], parts = [make("span.badge", `${candidate.rank}`), thumbnail ? picture(thumbnail) : ""];
    const card = make(candidate.used ? "button.used" : "button", ...parts, make("span", `no. ${candidate.keyframe}`));
    return Object.assign(card, { title: `Enlarge keyframe ${candidate.keyframe}`, onclick: () => enlarge(candidate) });
  }));
}

function fillFrame() {
  const { run, index } = shown, frame = index * run.every, kept = data.pictures[frame];
  Object.assign(byId("frame"), { max: run.count - 1 }).value = index;
  byId("previous").disabled = index === 0;
  byId("next").disabled = index === run.count - 1;
  byId("frame-title").textContent = `Frame ${frame}, at ${run.times[index].toFixed(2)} s`;
  // The last picture stays until the next is decoded, so dragging does not flicker.
  if (kept) byId("picture").src = jpeg(kept);
  byId("picture").hidden = !kept;
  byId("no-picture").hidden = Boolean(kept);
  byId("picture").parentElement.classList.toggle("wrong", run.grades[index] === WRONG);
  byId("picture").parentElement.style.setProperty("--aspect", run.aspect);
  byId("outcome").replaceChildren(...describeOutcome());
  drawMatches();
  fillCandidates();
}

byId("enlarged").onclick = () => byId("enlarged").close();
