// A sound's spectrogram, with its cries marked, that plays from wherever it is clicked.

import { button, element, formatTime } from "./elements.js";

const SHADES = [[247, 250, 251], [205, 226, 233], [92, 160, 184], [20, 84, 112], [8, 24, 44]];
// A colour for each of 256 levels, interpolated between the shades.
const PALETTE = Array.from({ length: 256 }, (_, level) => {
  const position = (level / 256) * (SHADES.length - 1);
  const index = Math.floor(position);
  const lighter = SHADES[index];
  const darker = SHADES[index + 1];
  const colour = lighter.map((value, channel) => value + (darker[channel] - value) * (position - index));
  return [...colour, 255];
});
const MAX_HERTZ = 8000;
const MAX_COLUMNS = 1600;
const mel = (hertz) => Math.log1p(hertz / 700);

const audio = new Audio();
let playing = null; // the view that is playing
let loaded = null; // the sound that `audio` holds

export function stop() {
  audio.pause();
  playing?.show(false);
  playing = null;
}

function play(view, from) {
  stop();
  if (loaded !== view.sound) {
    URL.revokeObjectURL(audio.src);
    loaded = view.sound;
    audio.src = URL.createObjectURL(new Blob([loaded], { type: "audio/wav" }));
  }
  playing = view;
  audio.currentTime = from;
  audio.play().catch(() => {
    if (playing === view && audio.paused) stop();
  });
  view.show(true);
}

function movePlayhead() {
  if (playing && (audio.ended || audio.currentTime >= playing.end)) {
    playing.moveTo(null);
    stop();
  }
  playing?.moveTo(audio.currentTime);
}

// Frames stop in a hidden tab, where these events go on.
audio.ontimeupdate = movePlayhead;
audio.onended = movePlayhead;
audio.onplay = function frame() {
  movePlayhead();
  if (!audio.paused) requestAnimationFrame(frame);
};

// Reads what the server says of one recording.
export async function readAudioResponse(response) {
  const form = await response.formData();
  const facts = JSON.parse(await form.get("facts").text());
  if (!form.has("sound")) return facts;
  return { ...facts, sound: form.get("sound"), levels: new Uint8Array(await form.get("spectrogram").arrayBuffer()) };
}

function spectrogram({ levels, bands, seconds }, start, end) {
  const columns = levels.length / bands;
  const first = Math.floor((columns * start) / seconds);
  const last = Math.min(columns, Math.ceil((columns * end) / seconds));
  const count = Math.max(1, last - first);
  const width = Math.min(count, MAX_COLUMNS);
  const image = new ImageData(width, bands);
  for (let band = 0; band < bands; band++) {
    const row = band * columns + first;
    for (let x = 0; x < width; x++) {
      // A pixel shows the loudest of the columns that it covers.
      const from = row + Math.floor((x * count) / width);
      const to = row + Math.floor(((x + 1) * count) / width);
      image.data.set(PALETTE[Math.max(0, ...levels.subarray(from, to))], 4 * (band * width + x));
    }
  }
  const canvas = Object.assign(element("canvas", ""), { width, height: bands, role: "img", ariaLabel: "Spectrogram" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function frequencyTick(hertz) {
  const tick = element("span", "hertz", `${hertz / 1000} kHz`);
  tick.style.bottom = `${(100 * mel(hertz)) / mel(MAX_HERTZ)}%`;
  return tick;
}

// Returns the player of a recording, or of its part from `start` to `end`.
export function soundView(recording, { start = 0, end = recording.seconds, small = false, name = "the recording" } = {}) {
  const offsetOf = (time) => `${100 * Math.min(1, Math.max(0, (time - start) / (end - start)))}%`;
  const cries = recording.cries.filter(([from, to]) => to > start && from < end);
  const marks = cries.map(([from, to]) => {
    const mark = element("i", "cry");
    mark.style.left = offsetOf(from);
    mark.style.right = `calc(100% - ${offsetOf(to)})`;
    return mark;
  });
  const ticks = small ? [] : [500, 2000, 5000].map(frequencyTick);
  const head = element("i", "head");
  const now = element("span", "now");
  const picture = element("div", "picture", spectrogram(recording, start, end), ...ticks, ...marks, head);

  let position = start;
  const toggle = button("play", "", () => (playing === view ? stop() : play(view, position)));
  const view = {
    sound: recording.sound,
    end,
    show(isPlaying) {
      toggle.classList.toggle("playing", isPlaying);
      toggle.ariaLabel = `${isPlaying ? "Pause" : "Play"} ${name}`;
    },
    moveTo(time) {
      position = time ?? start;
      head.hidden = time === null;
      head.style.left = offsetOf(position);
      now.textContent = formatTime(position);
    },
  };
  view.show(false);
  view.moveTo(null);
  picture.onclick = ({ clientX }) => {
    const box = picture.getBoundingClientRect();
    play(view, start + ((end - start) * (clientX - box.left)) / box.width);
  };
  const legend = marks.length && element("span", "legend", `${marks.length} ${marks.length > 1 ? "cries" : "cry"} found`);
  const axis = element("div", "axis", now, legend, element("span", "", formatTime(end)));
  return element("div", small ? "sound small" : "sound", toggle, picture, axis);
}
