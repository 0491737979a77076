// Small helpers. Names and labels reach the page only through `element`, and so stay text.

export const byId = (id) => document.getElementById(id);

// Makes an element. Children that are false, 0 or empty are left out.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function button(className, text, onclick) {
  return Object.assign(element("button", className, text), { type: "button", onclick });
}

// Shows a text in an element, or hides the element if there is none.
export function setText(id, text) {
  byId(id).textContent = text ?? "";
  byId(id).hidden = !text;
}

// Shows a message at the foot of the window, wherever the page is scrolled to, until it is dismissed.
export function announce(text) {
  const dismiss = button("", "OK", () => byId("news").replaceChildren());
  byId("news").replaceChildren(element("p", "", text), dismiss);
}

export function saveAs(blob, name) {
  Object.assign(element("a", ""), { href: URL.createObjectURL(blob), download: name }).click();
}

export function formatTime(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

export const percent = (share) => `${Math.round(100 * share)}%`;

// A list that draws its items a few at a time.
export function paged(items, draw, size) {
  const list = element("div", "list");
  let shown = 0;
  const more = button("more", "", () => {
    more.before(...items.slice(shown, shown + size).map((item, place) => draw(item, shown + place)));
    shown += size;
    more.textContent = `Show more (${items.length - shown} left)`;
    more.hidden = shown >= items.length;
  });
  list.append(more);
  more.onclick();
  return list;
}

// Returns the server's response, or throws an error whose message can be shown. With a `type`, it posts the `body`.
export async function request(address, type, body) {
  const options = type ? { method: "POST", headers: { "Content-Type": type }, body } : {};
  const response = await fetch(new URL(address, location.origin + location.pathname), options).catch(() => {
    throw new Error("The program behind this page doesn't answer, or the file can't be read. Is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}
