// A sound's spectrogram, with its cries marked, that plays from wherever it is clicked.

import { button, clock, element } from "./elements.js";

const SHADES = [[247, 250, 251], [205, 226, 233], [92, 160, 184], [20, 84, 112], [8, 24, 44]];
const PALETTE = Array.from({ length: 256 }, (_, level) => {
  const place = (level / 256) * (SHADES.length - 1), below = Math.floor(place);
  return [...SHADES[below].map((own, channel) => own + (SHADES[below + 1][channel] - own) * (place - below)), 255];
});
const HIGHEST_HERTZ = 8000, MOST_COLUMNS = 1600;
const mel = (hertz) => Math.log1p(hertz / 700);

const audio = new Audio();
let playing = null, loaded = null;

export function stop() {
  audio.pause();
  playing?.show(false);
  playing = null;
}

function play(view, from) {
  stop();
  if (loaded !== view.sound) {
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(new Blob([(loaded = view.sound)], { type: "audio/wav" }));
  }
  playing = view;
  audio.currentTime = from;
  audio.play().catch(() => playing === view && audio.paused && stop());
  view.show(true);
}

function follow() {
  if (playing && (audio.ended || audio.currentTime >= playing.end)) {
    playing.moveTo(null);
    stop();
  }
  playing?.moveTo(audio.currentTime);
}

// Frames stop in a hidden tab, where these events go on.
audio.ontimeupdate = audio.onended = follow;
audio.onplay = function frame() {
  follow();
  if (!audio.paused) requestAnimationFrame(frame);
};

// Reads what the server says of one recording.
export async function heardIn(response) {
  const form = await response.formData();
  const heard = JSON.parse(await form.get("facts").text());
  if (!form.has("sound")) return heard;
  return { ...heard, sound: form.get("sound"), levels: new Uint8Array(await form.get("spectrogram").arrayBuffer()) };
}

function spectrogram({ levels, bands, seconds }, start, end) {
  const columns = levels.length / bands, first = Math.floor((columns * start) / seconds);
  const count = Math.max(1, Math.min(columns, Math.ceil((columns * end) / seconds)) - first);
  const width = Math.min(count, MOST_COLUMNS), image = new ImageData(width, bands);
  for (let band = 0; band < bands; band++) {
    for (let x = 0; x < width; x++) {
      const [from, to] = [x, x + 1].map((edge) => band * columns + first + Math.floor((edge * count) / width));
      image.data.set(PALETTE[Math.max(0, ...levels.subarray(from, to))], 4 * (band * width + x));
    }
  }
  const canvas = Object.assign(element("canvas", ""), { width, height: bands, role: "img", ariaLabel: "Spectrogram" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function soundView(heard, { start = 0, end = heard.seconds, small = false, name = "the recording" } = {}) {
  const across = (time) => `${100 * Math.min(1, Math.max(0, (time - start) / (end - start)))}%`;
  const marks = heard.cries.filter(([from, to]) => to > start && from < end).map(([from, to]) => {
    const mark = element("i", "cry");
    Object.assign(mark.style, { left: across(from), right: `calc(100% - ${across(to)})` });
    return mark;
  });
  const ticks = (small ? [] : [500, 2000, 5000]).map((hertz) => {
    const tick = element("span", "hertz", `${hertz / 1000} kHz`);
    tick.style.bottom = `${(100 * mel(hertz)) / mel(HIGHEST_HERTZ)}%`;
    return tick;
  });
  const head = element("i", "head"), now = element("span", "now");
  const picture = element("div", "picture", spectrogram(heard, start, end), ...ticks, ...marks, head);
  let position = start;
  const toggle = button("play", "", () => (playing === view ? stop() : play(view, position)));
  const view = {
    sound: heard.sound,
    end,
    show(isPlaying) {
      toggle.classList.toggle("playing", isPlaying);
      toggle.ariaLabel = `${isPlaying ? "Pause" : "Play"} ${name}`;
    },
    moveTo(time) {
      position = time ?? start;
      head.hidden = time === null;
      head.style.left = across(position);
      now.textContent = clock(position);
    },
  };
  view.show(false);
  view.moveTo(null);
  picture.onclick = ({ clientX }) => {
    const box = picture.getBoundingClientRect();
    play(view, start + ((end - start) * (clientX - box.left)) / box.width);
  };
  const legend = marks.length && element("span", "legend", `${marks.length} ${marks.length > 1 ? "cries" : "cry"} found`);
  const axis = element("div", "axis", now, legend, element("span", "", clock(end)));
  return element("div", small ? "sound small" : "sound", toggle, picture, axis);
}
