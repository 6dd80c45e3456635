// What all pages share: parts that refresh by themselves, and ticking several scans at once.

const REFRESH_MS = 4000;
const POINTER_REST_MS = 2000;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const liveParts = (page) => all("[data-live]", page);
const asServed = new Map(liveParts(document).map((part) => [part.id, part.innerHTML]));
let pointerMovedAt = -Infinity;

// Rows must not move under a hand that is about to press a button.
function isInUse(part) {
  const isAiming = part.matches(":hover") && performance.now() - pointerMovedAt < POINTER_REST_MS;
  return isAiming || part.querySelector("input:checked") !== null;
}

function replace(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const opened = all("details[open][id]", part).map((details) => details.id);
  asServed.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  opened.forEach((id) => document.getElementById(id)?.setAttribute("open", ""));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(document.body.dataset.refresh, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(5 * REFRESH_MS),
  });
  if (response.redirected) {
    // The login has ended, so no patient stays on the screen.
    const next = location.pathname === "/act" ? "/" : location.pathname + location.search;
    return location.replace(`/login?${new URLSearchParams({ next })}`);
  }
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const waiting = page.getElementById("waiting").textContent;
  document.getElementById("waiting").textContent = waiting;
  document.title = document.title.replace(/^(\([\d,]+\) )?/, waiting && `(${waiting}) `);
  let isBehind = false;
  for (const fresh of liveParts(page)) {
    const part = document.getElementById(fresh.id);
    if (!part || fresh.innerHTML === asServed.get(fresh.id)) continue;
    if (isInUse(part) || part.dataset.live === "on-request") isBehind = true;
    else replace(part, fresh);
  }
  document.getElementById("behind").hidden = !isBehind;
}

async function keepFresh() {
  const offline = document.getElementById("offline");
  await refresh().then(
    () => (offline.hidden = true),
    () => (offline.hidden = false),
  );
  setTimeout(keepFresh, REFRESH_MS);
}

// Offers just the actions that every ticked scan allows.
function showSelection() {
  const bar = document.getElementById("selection");
  if (!bar) return;
  const ticked = all("input[name=scan]:checked");
  bar.hidden = !ticked.length;
  for (const button of all("button[name=action]", bar)) {
    button.hidden = !ticked.every((box) => box.dataset.actions.split(" ").includes(button.value));
  }
  const hint = bar.querySelector("[name=action]:not([hidden])") ? "" : ", and no action suits all";
  bar.querySelector("output").value = `${ticked.length} ticked${hint}`;
  for (const master of all("[data-ticks-all]")) {
    const boxes = all("input[name=scan]", master.closest("[data-group]"));
    master.checked = boxes.length > 0 && boxes.every((box) => box.checked);
    master.indeterminate = !master.checked && boxes.some((box) => box.checked);
  }
}

addEventListener("change", ({ target }) => {
  if (target.matches("[data-ticks-all]")) {
    const boxes = all("input[name=scan]", target.closest("[data-group]"));
    boxes.forEach((box) => (box.checked = target.checked));
  }
  showSelection();
});
addEventListener("reset", () => setTimeout(showSelection));
addEventListener("pageshow", showSelection);
addEventListener("pointermove", () => (pointerMovedAt = performance.now()));

// A double click must not send a form twice.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), REFRESH_MS);
});

if (document.body.dataset.refresh) setTimeout(keepFresh, REFRESH_MS);

// A part that waits for a peer comes after the page.
for (const part of all("[data-load]")) {
  fetch(part.dataset.load, { redirect: "error" })
    .then((response) => (response.ok ? response.text() : Promise.reject()))
    .then(
      (html) => (part.innerHTML = html),
      () => (part.textContent = "This part could not be loaded. Open the page again."),
    );
}

addEventListener("input", ({ target }) => {
  if (!target.dataset.narrows) return;
  const words = target.value.toLowerCase().split(/[\s,]+/);
  for (const row of all("tbody tr", document.getElementById(target.dataset.narrows))) {
    row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  }
});
