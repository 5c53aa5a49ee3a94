// Keeps pages current, and sends forms without leaving the page so that a refusal loses nothing typed.
// Every page also works without it.

/** @typedef {{worktreeId: string, title: string, status: string}} Waiting */
/** @typedef {{tasks: string[], states: string[], listed: boolean, all: boolean, waiting?: Waiting[]}} Changed */

/** @type {(html: string) => Document} */
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
/** @type {(selector: string, root?: ParentNode) => HTMLElement[]} */
const all = (selector, root = document) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);

// Live regions

let refreshing = false;
let stale = false;

/** Fetches this page again and replaces what differs. Never runs twice at once. */
async function refresh() {
  stale = true;
  if (refreshing || document.hidden) return;
  [refreshing, stale] = [true, false];
  try {
    const url = new URL(location.href);
    const from = all("#entries[data-follow] > :last-child")[0]?.dataset.seq;
    if (from) url.searchParams.set("from", from);
    const response = await fetch(url);
    if (response.ok && !response.redirected) update(parse(await response.text()), from);
  } finally {
    refreshing = false;
  }
  if (stale) await refresh();
}

/** @type {(fresh: Document, from: string | undefined) => void} */
function update(fresh, from) {
  const page = document.documentElement;
  const atEnd = page.scrollHeight - page.scrollTop - page.clientHeight < 120;
  const last = all("#entries > :last-child")[0];
  if (from && last?.dataset.seq === from) {
    const [first, ...rest] = all("#entries > *", fresh);
    last.after(...rest);
    if (first) replace(last, first);
    stale ||= all("#entries[data-more]", fresh).length > 0;
  }
  for (const region of all("[data-region]")) {
    const now = fresh.getElementById(region.id);
    if (now) replace(region, now);
  }
  for (const part of all("[data-hidden-as-served]")) part.hidden = fresh.getElementById(part.id)?.hidden ?? true;
  if (from && atEnd) page.scrollTop = page.scrollHeight;
}

/**
 * Keeps what is unfolded, where the focus is, and why a form was refused.
 * @type {(old: HTMLElement, now: HTMLElement) => void}
 */
function replace(old, now) {
  const unfolded = all("details", old).map((details) => details.hasAttribute("open"));
  all("details", now).forEach((details, index) => details.toggleAttribute("open", unfolded[index] ?? false));
  for (const refusal of all("form > .failure", old)) {
    const same = all("form", now).find((form) => purpose(form) === purpose(refusal.parentElement ?? old));
    same?.append(refusal.cloneNode(true));
  }
  if (old.isEqualNode(now) || old.querySelector("form[aria-busy]")) return;
  const focused = old.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
  old.replaceWith(now);
  if (focused) all("a", now).find((link) => link.getAttribute("href") === focused)?.focus();
}

/** @type {(form: HTMLElement) => string} */
function purpose(form) {
  const values = all("button, [type=hidden]:not([name=request])", form).map((part) => part.getAttribute("value"));
  return [form.getAttribute("action"), ...values].join(" ");
}

/** @type {(changed: Changed) => void} */
function onChange(changed) {
  const live = all("[data-live]")[0]?.dataset.live;
  // That page asks the forge, which is too much for every word of an answer.
  const tasks = document.getElementById("pull") ? changed.states : changed.tasks;
  if (live && (changed.all || (live === "list" ? changed.listed : tasks.includes(live)))) void refresh();
  const count = document.getElementById("waiting");
  if (changed.waiting && count) {
    count.textContent = String(changed.waiting.length);
    count.hidden = changed.waiting.length === 0;
  }
}

/** @type {(waiting: Waiting[]) => void} */
function notify(waiting) {
  // Shared between tabs, so that nothing is missed while one takes over the listening from another.
  const known = localStorage.getItem("waiting")?.split(" ");
  localStorage.setItem("waiting", waiting.map((task) => task.worktreeId).join(" "));
  const fresh = waiting.filter((task) => known && !known.includes(task.worktreeId));
  if (!("Notification" in window) || Notification.permission !== "granted") return;
  for (const task of fresh) {
    const title = task.status === "awaiting_input" ? "An agent asks for permission" : "A task waits for approval";
    new Notification(title, { body: task.title, tag: task.worktreeId }).addEventListener("click", () => {
      window.open(`/tasks/${task.worktreeId}`);
    });
  }
}

/** Browsers allow six connections to a server, so one tab listens and tells the others. */
function listen() {
  const tabs = new BroadcastChannel("live");
  tabs.addEventListener("message", (message) => onChange(message.data));
  const connect = () => {
    const source = new EventSource("/live");
    source.addEventListener("message", (message) => {
      /** @type {Changed} */
      const changed = JSON.parse(message.data);
      if (changed.waiting) notify(changed.waiting);
      onChange(changed);
      if (navigator.locks) tabs.postMessage(changed);
    });
    // It reconnects by itself, except after an error page from a proxy or a database outage.
    source.addEventListener("error", () => source.readyState === EventSource.CLOSED && setTimeout(connect, 5000));
    return new Promise(() => {});
  };
  if (!navigator.locks) return void connect();
  void navigator.locks.request("live", { ifAvailable: true }, (lock) => {
    if (lock) return connect();
    onChange({ tasks: [], states: [], listed: true, all: true });
    void navigator.locks.request("live", connect);
    return undefined;
  });
}

// Forms

/** @type {(form: HTMLFormElement, button: HTMLElement | null) => Promise<void>} */
async function send(form, button) {
  const fields = [...new FormData(form, button)].map(([name, value]) => [name, String(value)]);
  const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(fields) });
  const fresh = parse(await response.text());
  if (!response.ok) {
    form.append(all(".failure", fresh)[0] ?? failure(`The server answered ${response.status}.`));
  } else if (!response.redirected) {
    all("main")[0].replaceWith(all("main", fresh)[0]);
    window.scrollTo(0, 0);
  } else if (response.url !== location.origin + location.pathname || !staysOpen(form)) {
    location.assign(response.url);
  } else {
    // The page stays as it is, with whatever is typed in its other forms.
    all("textarea", form).forEach((area) => (/** @type {HTMLTextAreaElement} */ (area).value = ""));
    all("[name=request]", form).forEach((input) => input.setAttribute("value", crypto.getRandomValues(new Uint32Array(4)).join("-")));
    form.removeAttribute("aria-busy");
    await refresh();
  }
}

/**
 * Whether the live regions show what came of a form, and loading the page again could lose text.
 * @type {(form: HTMLFormElement) => boolean}
 */
function staysOpen(form) {
  const fields = /** @type {HTMLInputElement[]} */ (all("textarea, input:not([type])"));
  const unsaved = all("[data-unsaved]").length > 0 || fields.some((field) => field.value !== field.defaultValue);
  return all("#entries[data-follow]").length > 0 || (unsaved && form.closest("[data-region]") !== null);
}

/** @type {(text: string) => HTMLElement} */
function failure(text) {
  return Object.assign(document.createElement("div"), { className: "notice bad failure", role: "alert", textContent: text });
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  // A field called `method` would stand in for the property.
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  const question = event.submitter?.dataset.confirm;
  if (form.hasAttribute("aria-busy") || (question && !confirm(question))) return;
  all(":scope > .failure", form).forEach((old) => old.remove());
  form.setAttribute("aria-busy", "true");
  send(form, event.submitter)
    .catch(() => form.append(failure("The server cannot be reached. What you typed is still here.")))
    .finally(() => form.removeAttribute("aria-busy"));
});

document.addEventListener("change", ({ target }) => {
  /** @type {HTMLFormElement | null} */ (/** @type {Element} */ (target).closest("form[data-auto]"))?.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target instanceof HTMLTextAreaElement) {
    all("button", event.target.form ?? event.target)[0]?.click();
  }
});

document.addEventListener("click", ({ target }) => {
  const text = target instanceof HTMLElement && target.hasAttribute("data-copy") ? target.previousElementSibling : null;
  if (!text) return;
  getSelection()?.selectAllChildren(text);
  void navigator.clipboard?.writeText(text.textContent ?? "").then(() => (/** @type {Element} */ (target).textContent = "Copied"));
});

document.addEventListener("visibilitychange", () => stale && void refresh());

const ask = document.getElementById("notify");
if (ask && "Notification" in window && Notification.permission === "default") {
  ask.hidden = false;
  ask.addEventListener("click", () => void Notification.requestPermission().then(() => ask.remove()));
}
if (document.body.classList.contains("signed-in")) listen();
if (!location.search) all("#entries[data-follow] ~ #composer")[0]?.scrollIntoView({ block: "end" });
