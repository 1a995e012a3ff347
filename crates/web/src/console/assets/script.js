
// The console's own comforts, after common.js.
const REFRESH_MS = 5000;

// Replaces the parts marked data-live, but none that somebody is reading or selecting from.
async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(60000) });
  if (answer.redirected) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  showLocalTimes(fresh);
  for (const part of document.querySelectorAll("[data-live]")) {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
    if (isSelected || part.querySelector("details[open]")) continue;
    const focused = part.contains(document.activeElement) && document.activeElement.id;
    part.replaceWith(fresh.getElementById(part.id));
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

async function keepFresh(warning) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden) warning.hidden = await refresh().then(() => true, () => false);
  }
}

addEventListener("DOMContentLoaded", () => {
  const warning = document.getElementById("stale");
  if (warning) keepFresh(warning);

  const offset = document.getElementById("utc-offset");
  if (offset) offset.value = -new Date().getTimezoneOffset();

  // An action heeds the filter as it stands in the boxes, whether or not Filter was pressed.
  const actions = document.getElementById("queue-actions");
  actions?.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of new FormData(document.getElementById("queue-filter"))) {
      if (value.trim()) formData.set(name, value);
      else formData.delete(name);
    }
  });

  const tickAll = document.getElementById("tick-all");
  if (tickAll) {
    tickAll.hidden = false;
    tickAll.addEventListener("change", () => {
      for (const box of document.querySelectorAll("[name=id]")) box.checked = tickAll.checked;
    });
  }
});
