// The runs' columns, and which run and frame are shown.
const figures = data.figures, modes = Object.keys(data.runs), SHOWN_CANDIDATES = 5;
// As `Grade` in records.py.
const [FINE, FAIR, UNCHECKED, ROUGH, REFUSED, WRONG] = [0, 1, 2, 3, 4, 5];
const GRADES = [
  ["#1a9850", `within ${length(data.bands[0])}`], ["#a3cc4b", `within ${length(data.bands[1])}`], ["#2b9bb8", "fix, with no truth"],
  ["#f2a007", `over ${length(data.bands[1])} off`], ["#4a5261", "no fix"], ["#e01018", "wrong fix"],
];
const WEAK = "#8b2aa8", KEYFRAME = "#2458c5";
const COLUMNS = {
  noteNumbers: Uint32Array, grades: Uint8Array, times: Float32Array, positions: Float32Array, claimed: Float32Array, errors: Float32Array,
  bounds: Float32Array, inliers: Uint16Array, candidates: Int32Array, used: Uint8Array, matches: Uint8Array, matchEnds: Int32Array,
};

class Run {
  constructor(mode) {
    Object.assign(this, data.runs[mode], { mode, figures: figures.runs[mode] });
    for (const [name, Kind] of Object.entries(COLUMNS)) this[name] = unpack(this[name], Kind);
    this.count = this.grades.length;
    this.wrong = [...this.grades.keys()].filter((i) => this.grades[i] === WRONG);
  }

  note(index) {
    const [outcome, advice, state, searched] = this.notes[this.noteNumbers[index]];
    return { outcome, advice, state, searched };
  }

  // Its nearest to a frame of the recording, since `--every` leaves some out.
  indexOf(frame) {
    return Math.min(Math.round(frame / this.every), this.count - 1);
  }

  // The next after `index` that passes the test, round the end; -1 for none.
  next(index, test) {
    for (let step = 1; step <= this.count; step++) if (test((index + step) % this.count)) return (index + step) % this.count;
    return -1;
  }

  candidatesOf(index) {
    const listed = [...this.candidates.subarray(SHOWN_CANDIDATES * index, SHOWN_CANDIDATES * (index + 1))];
    return listed.filter((keyframe) => keyframe >= 0).map((keyframe, i) => ({ keyframe, rank: i + 1, used: (this.used[index] >> i) & 1 }));
  }
}

const runs = Object.fromEntries(modes.map((mode) => [mode, new Run(mode)]));
// `frame` counts the recording's frames, so it outlasts a change of run.
const shown = { run: runs[modes.at(-1)], frame: 0, get index() { return this.run.indexOf(this.frame); } };
const gradeKey = (grades) => GRADES.flatMap((entry, grade) => (grades.includes(grade) ? [[...entry, grade === WRONG ? "✕" : undefined]] : []));
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
// Advice has its commands between backticks.
const remedy = (advice) => make("span", "Remedy: ", ...advice.split("`").map((part, i) => (i % 2 ? make("code", part) : part)), ".");
const errorOf = (run, index) => `${length(run.errors[2 * index])} and ${digits(run.errors[2 * index + 1], 2)}° off`;
