"use strict";

const ANSWERS = ["Definitely real", "Probably real", "Unsure", "Probably fake", "Definitely fake"];
const BAR_UV = 50;
const NOMINAL_PX_PER_MM = 96 / 25.4;

const byId = (id) => document.getElementById(id);
const mm = (length) => `calc(${length} * var(--mm))`;
const study = JSON.parse(byId("study").textContent);
const { trials } = study;
const storageKey = `bfm2-study-${study.id}`;

// `at` is the trial on show; one past the last is the summary.
let state = {
  at: 0,
  ratings: trials.map(() => null),
  comments: trials.map(() => ""),
  pxPerMm: NOMINAL_PX_PER_MM,
  calibratedOn: null,
};

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function load() {
  withStorage((storage) => (state = JSON.parse(storage.getItem(storageKey)) ?? state));
}

function update(changes) {
  Object.assign(state, changes);
  withStorage((storage) => storage.setItem(storageKey, JSON.stringify(state)));
  render();
}

// A calibration holds for one screen at one zoom.
const thisScreen = () => `${screen.width}x${screen.height}@${devicePixelRatio}`;

// Text only ever enters the page as text nodes, and so is never read as markup.
function add(parent, tag, ...content) {
  const element = parent.appendChild(document.createElement(tag));
  element.append(...content);
  return element;
}

function firstUnrated() {
  const index = state.ratings.indexOf(null);
  return index < 0 ? trials.length : index;
}

function rate(rating) {
  state.ratings[state.at] = rating;
  // Else the space bar would press the same button on the next trial.
  document.activeElement.blur();
  byId("viewer").scrollTo(0, 0);
  update({ at: firstUnrated() });
}

function render() {
  const rated = state.ratings.filter(Boolean).length;
  const calibrated = state.calibratedOn === thisScreen();
  const view = !calibrated ? "calibration" : state.at < trials.length ? "trial" : "summary";
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== view;
  document.body.style.setProperty("--mm", `${state.pxPerMm}px`);
  byId("scale").value = state.pxPerMm;
  byId("progress").value = rated / trials.length;
  byId("recalibrate").hidden = byId("review").hidden = view !== "trial";
  byId("heading").textContent =
    view === "trial" ? `Trial ${state.at + 1} of ${trials.length}` : "EEG reading";
  byId("segment").textContent = view === "trial" ? trials[state.at].segment : "";
  if (view === "trial") renderTrial();
  if (view === "summary") renderSummary(rated);
}

function renderTrial() {
  const source = `data:image/png;base64,${trials[state.at].png}`;
  if (byId("traces").src !== source) byId("traces").src = source;
  byId("comment").value = state.comments[state.at];
  byId("back").disabled = state.at === 0;
  [...byId("answers").children].forEach((button, index) =>
    button.setAttribute("aria-pressed", state.ratings[state.at] === index + 1),
  );
}

function renderSummary(rated) {
  const done = rated === trials.length;
  byId("verdict").textContent = done ? "All rated. Thank you." : `${rated} of ${trials.length} rated`;
  byId("resume").hidden = done;
  byId("rows").replaceChildren();
  trials.forEach(({ segment }, at) => {
    const row = add(byId("rows"), "tr");
    add(add(row, "td"), "button", at + 1).onclick = () => update({ at });
    add(row, "td", segment);
    add(row, "td", ANSWERS[state.ratings[at] - 1] ?? "–");
    add(row, "td", state.comments[at]);
  });
}

// An apostrophe keeps a spreadsheet from running text as a formula; sheets.py removes it.
// Where semicolons separate cells, a spreadsheet starts one after each, despite the quotes.
function textCell(text) {
  const line = text.replace(/\p{Cc}/gu, " ").trim();
  const guarded = line.replace(/(^|;)(?=['"\s]*[-+=@＝＋－＠])/g, (start) => `${start}'`);
  return `"${guarded.replaceAll('"', '""')}"`;
}

function exportRatings() {
  const rows = trials.map(({ segment }, at) =>
    [textCell(study.reader), at + 1, segment, state.ratings[at], textCell(state.comments[at])].join(),
  );
  // The byte-order mark tells Excel that this is UTF-8.
  const text = ["\ufeffreader,trial,segment,rating,comment", ...rows, ""].join("\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = `${study.name}-ratings.csv`;
  link.click();
}

function onKey(event) {
  if (event.target === byId("comment")) {
    if (event.key === "Enter" && !event.isComposing) event.target.blur();
    return;
  }
  // A held key would rate trials unseen, and Ctrl+1 belongs to the browser.
  if (byId("trial").hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // The code serves keyboards, such as the French, whose digits need Shift.
  const digit = /^[1-5]$/.exec(event.key) ?? /^Digit([1-5])$/.exec(event.code);
  if (digit) rate(Number(digit.at(-1)));
}

function build() {
  byId("reader").textContent = study.reader;
  byId("amount").textContent = `${trials.length} segments of EEG, each ${study.seconds} s long`;
  byId("settings").textContent =
    `${study.mmPerSecond} mm/s · ${study.uvPerMm} µV/mm · negative up · ${study.filters}`;
  const paper = byId("paper").style;
  paper.setProperty("--second", mm(study.mmPerSecond));
  paper.width = mm(study.seconds * study.mmPerSecond);
  paper.height = mm(study.heightMm);
  byId("bar").style.height = mm(BAR_UV / study.uvPerMm);
  for (const [name, baseline] of Object.entries(study.baselinesMm)) {
    add(byId("labels"), "span", name).style.top = mm(baseline);
  }
  ANSWERS.forEach((answer, index) => {
    const button = add(byId("answers"), "button");
    add(button, "kbd", index + 1).after(` ${answer}`);
    // The second click of a double click would rate the next trial unseen.
    button.onclick = (event) => event.detail > 1 || rate(index + 1);
  });

  byId("scale").oninput = (event) => update({ pxPerMm: event.target.valueAsNumber });
  byId("start").onclick = () => update({ calibratedOn: thisScreen() });
  byId("recalibrate").onclick = () => update({ calibratedOn: null });
  byId("back").onclick = () => update({ at: state.at - 1 });
  byId("review").onclick = () => update({ at: trials.length });
  byId("resume").onclick = () => update({ at: firstUnrated() });
  byId("export").onclick = exportRatings;
  byId("comment").oninput = (event) => {
    state.comments[state.at] = event.target.value;
    update({});
  };
  addEventListener("keydown", onKey);
  addEventListener("resize", render);
  // Else a second tab of this page would overwrite the first one's ratings.
  addEventListener("storage", () => {
    load();
    render();
  });
}

build();
load();
update({});
