// Recordings that are dropped, chosen or recorded, and their answers.

import { announce, button, byId, element, formatTime, paged, percent, request, saveAs, setText } from "./elements.js";
import { isRecording, toggleRecording } from "./microphone.js";
import { readAudioResponse, soundView, stop } from "./sound.js";

const TRAINED_ON_IT = "The model learnt from this very recording, so a right answer here is no test of it.";

// Each has its `file`, its `row` in the table, and the server's latest `reply`.
const recordings = [];
const queue = [];
let about; // what the server says of its model and its limits
let refresh; // asks the server for that again
let shown = null;
let isBusy = false;

const isWaiting = ({ reply }) => reply.statement.kind === "waiting";
const isOutdated = ({ reply }) => reply.model && reply.model.id !== about.model.id;
const needsResending = (recording) => recording.reply.statement.kind === "failed" || isOutdated(recording);

export function showUploadForm(latestAbout, refreshAbout) {
  const hasChanged = about && about.model.id !== latestAbout.model.id;
  about = latestAbout;
  refresh = refreshAbout;
  byId("invitation").textContent = about.model.of_cries ? "Drop a cry here, or record one" : "Drop a recording here";
  byId("limits").textContent =
    `Any audio or video, up to ${about.max_seconds / 60} minutes and ${about.max_bytes / 1e6}\u00a0MB. Nothing is kept.`;
  if (hasChanged) {
    announce(`The model has changed. New answers come from ${about.model.title}.`);
    recordings.forEach(drawRow);
    drawOverview();
    if (shown) drawResult();
  }
}

function emptyReply(kind, answer, headline, detail) {
  return { statement: { kind, answer, headline, detail, probabilities: [] }, timeline: [], notes: [] };
}

async function fetchReply(file) {
  if (file.size > about.max_bytes) {
    const sizes = `It has ${Math.ceil(file.size / 1e6)} MB, and the limit is ${about.max_bytes / 1e6} MB.`;
    return emptyReply("unusable", "not usable", "This file is too large", `${sizes} Cut it into parts.`);
  }
  try {
    const reply = await readAudioResponse(await request("answer", "application/octet-stream", file));
    if (isOutdated({ reply })) await refresh();
    return { timeline: [], notes: [], ...reply };
  } catch (error) {
    return emptyReply("failed", "no answer", "This recording got no answer", error.message);
  }
}

function addFiles(files, isFromMicrophone = false) {
  const added = files.map((file) => ({ file, isFromMicrophone, row: element("tr", "") }));
  recordings.push(...added);
  byId("rows").append(...added.map(({ row }) => row));
  send(added);
}

// Shows the first of these recordings, and has them answered one at a time, before any that wait already.
async function send(batch) {
  if (!batch.length) return;
  for (const recording of batch) {
    recording.reply = emptyReply("waiting", "not answered yet", "Listening…", "");
    drawRow(recording);
  }
  queue.unshift(...batch);
  drawOverview();
  show(batch[0]);

  if (isBusy) return;
  isBusy = true;
  while (queue.length) {
    const recording = queue.shift();
    recording.reply = await fetchReply(recording.file);
    drawRow(recording);
    drawOverview();
    if (recording === shown) show(recording);
  }
  isBusy = false;
}

function show(recording) {
  shown?.row.removeAttribute("aria-current");
  shown = recording;
  shown.row.setAttribute("aria-current", "true");
  drawResult();
  byId("result").querySelector(".lead").scrollIntoView({ block: "nearest" });
}

function drawResult() {
  if (!byId("ask").hidden) stop();
  const { reply } = shown;
  const { statement, timeline, notes } = reply;
  const isWhole = timeline.length === 1 && timeline[0].end - timeline[0].start > 0.8 * reply.seconds;
  const view = element(
    "article",
    `panel result ${statement.kind}`,
    leadView(shown),
    reply.sound && soundView(reply),
    ...notes.map((note) => element("p", "quiet", note)),
    statement.probabilities.length && probabilityView(statement.probabilities),
    actionsView(shown),
    timeline.length && !isWhole && paged(timeline, (part, place) => partView(reply, part, place), 20),
  );
  byId("result").replaceChildren(view);
}

// The answer in words, with all that must be read beside it.
function leadView(recording) {
  const { statement, crying, model, is_trained_on: isTrainedOn } = recording.reply;
  return element(
    "div",
    "lead",
    element("p", "file", recording.file.name),
    element("h2", "", statement.headline),
    statement.meaning && element("p", "meaning", `In the study, ${statement.answer} meant: ${statement.meaning}`),
    element("p", "detail", statement.detail),
    crying?.headline && element("p", "crying", element("strong", "", `${crying.headline}. `), crying.detail),
    isTrainedOn && element("p", "caution", TRAINED_ON_IT),
    isOutdated(recording) && element("p", "caution", `This answer is from an earlier model: ${model.title}.`),
  );
}

function actionsView(recording) {
  const { file, reply, isFromMicrophone } = recording;
  const save = () => {
    saveAs(file, file.name);
    recording.isSaved = true;
  };
  const mayResend = (isFromMicrophone && !isWaiting(recording)) || needsResending(recording);
  return element(
    "div",
    "actions",
    isFromMicrophone && button("", "Save recording", save),
    mayResend && button("", "Send again", () => send([recording])),
    reply.model && button("", "Download answer", () => download([recording], `${file.name} answer.csv`)),
  );
}

function probabilityView(probabilities) {
  const rows = [...probabilities].sort((one, other) => other[1] - one[1]).flatMap(([name, share]) => {
    const bar = element("i", "");
    bar.style.width = percent(share);
    return [element("span", "", name), element("span", "bar", bar), element("span", "", share.toFixed(2))];
  });
  return element(
    "details",
    "",
    element("summary", "", "The model's own probabilities"),
    element("div", "shares", ...rows),
    element("p", "quiet", "They assume that the classes are equally common. How often it was right doesn't."),
  );
}

function partView(reply, { start, end, statement }, place) {
  const name = `${reply.part} ${place + 1}`;
  return element(
    "section",
    `part ${statement.kind}`,
    element("h3", "", element("span", "quiet", `${name}, ${formatTime(start)} to ${formatTime(end)}`), statement.headline),
    element("p", "quiet", statement.detail),
    soundView(reply, { start, end, name, small: true }),
  );
}

function drawRow(recording) {
  const { statement, crying, is_trained_on: isTrainedOn } = recording.reply;
  const remarks = [
    crying?.headline,
    isTrainedOn && "Trained on this recording",
    isOutdated(recording) && "From an earlier model",
  ];
  let right = statement.kind === "doubtful" ? "not known" : "";
  if (statement.how_often_right != null) right = percent(statement.how_often_right);
  recording.row.replaceChildren(
    element("td", "", button("link", recording.file.name, () => show(recording))),
    element(
      "td",
      "",
      element("span", `tag ${statement.kind}`, statement.answer),
      ...remarks.map((remark) => remark && element("p", "quiet", remark)),
    ),
    element("td", "", right),
  );
}

// Returns "3 of 10" while some recordings wait for their answers, and otherwise null.
function progress() {
  const done = recordings.filter((recording) => !isWaiting(recording)).length;
  return done < recordings.length ? `${done} of ${recordings.length}` : null;
}

function drawOverview() {
  const areSeveral = recordings.length > 1;
  const done = progress();
  const toResend = recordings.filter(needsResending).length;
  byId("overview").hidden = !areSeveral;
  setText("progress", areSeveral && done ? `${done} recordings are done…` : null);
  setText("download", done ? `Download ${done} answers` : "Download table");
  setText("resend", toResend ? `Send ${toResend} again` : null);
}

// A row for the recording, and then one for each of its episodes.
function tableRows({ file, reply }) {
  const whole = { start: null, end: null, statement: reply.statement, seconds: reply.crying?.seconds };
  return [whole, ...reply.timeline].map(({ start, end, statement, seconds }) => ({
    file: file.name,
    row: start === null ? "recording" : reply.part.toLowerCase(),
    start,
    end,
    answer: statement.answer,
    how_often_right: statement.how_often_right ?? null,
    explanation: statement.detail,
    note: [reply.is_trained_on && TRAINED_ON_IT, ...reply.notes].filter(Boolean).join(" "),
    model: reply.model?.title ?? null,
    warning: reply.model?.warnings.join(" ") ?? null,
    ...seconds,
    ...Object.fromEntries(statement.probabilities.map(([label, share]) => [`p_${label}`, share])),
  }));
}

async function download(chosen, name) {
  const replies = chosen.map(({ reply }) => reply);
  try {
    const table = await request("table", "application/json", JSON.stringify(chosen.flatMap(tableRows)));
    saveAs(await table.blob(), name);
    replies.forEach((reply) => (reply.isDownloaded = true));
  } catch (error) {
    announce(`Nothing was downloaded. ${error.message}`);
  }
}

function wouldBeLost(recording) {
  return isWaiting(recording) || !recording.reply.isDownloaded || (recording.isFromMicrophone && !recording.isSaved);
}

// Returns the file that an entry of a drop stands for, or all files under a folder, with their paths as names.
async function readEntry(entry) {
  if (entry.isFile) {
    return new Promise((resolve) => entry.file(resolve, () => resolve(new File([], entry.name))));
  }
  const entries = await listFolder(entry);
  const visible = entries.filter(({ name }) => !name.startsWith(".")).sort((a, b) => a.name.localeCompare(b.name));
  const files = (await Promise.all(visible.map(readEntry))).flat();
  return files.map((file) => new File([file], `${entry.name}/${file.name}`));
}

async function listFolder(folder) {
  const reader = folder.createReader();
  const entries = [];
  while (true) {
    const batch = await new Promise((resolve) => reader.readEntries(resolve));
    if (!batch.length) return entries;
    entries.push(...batch);
  }
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  addFiles([...target.files]);
  target.value = "";
};
byId("record").onclick = () => toggleRecording(about.max_seconds, (file) => addFiles([file], true));
byId("resend").onclick = () => send(recordings.filter(needsResending));
byId("download").onclick = () => download(recordings, progress() ? `answers, ${progress()}.csv` : "answers.csv");
window.onbeforeunload = (event) => {
  if (isRecording() || recordings.some(wouldBeLost)) event.preventDefault();
};
document.ondragover = (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = async (event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  if (!about) return;
  if (!byId("tabs").hidden) byId("ask-tab").click();
  const found = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? readEntry(entry) : item.getAsFile();
  });
  addFiles((await Promise.all(found)).flat());
};
