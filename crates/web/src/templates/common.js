// Comforts only: every page works without this. It runs before the page is drawn.
"use strict";

const SETTLE_MS = 500;
const root = document.documentElement;
root.classList.add("scripted");

// The second tap of a double tap must not land on whatever the next page has in that place.
let settling;
function settle() {
  root.dataset.settling = "";
  clearTimeout(settling);
  settling = setTimeout(() => delete root.dataset.settling, SETTLE_MS);
}

addEventListener("submit", (event) => {
  if (event.target.getAttribute("method") !== "post") return;
  settle();
  sessionStorage.setItem("pepsi-posted", "yes");
});

addEventListener("click", (event) => {
  // A key's click has no count.
  if (!("settling" in root.dataset) || event.detail === 0) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
  } catch {
    // Without TLS there is only the old way.
    const fill = (copy) => {
      copy.clipboardData.setData("text/plain", button.dataset.copy);
      copy.preventDefault();
    };
    addEventListener("copy", fill, { once: true });
    if (!document.execCommand("copy")) return removeEventListener("copy", fill);
  }
  button.firstChild.textContent = button.dataset.done;
});

// The server writes times in UTC, and says so.
function showLocalTimes(part) {
  const day = { month: "short", day: "numeric" };
  const minute = { hour: "2-digit", minute: "2-digit" };
  const formats = {
    short: { ...day, ...minute },
    minute: { year: "numeric", ...day, ...minute },
    second: { year: "numeric", ...day, ...minute, second: "2-digit" },
  };
  const locale = navigator.languages.find((it) => it.startsWith(root.lang)) ?? root.lang;
  for (const element of part.querySelectorAll("[data-local]")) {
    const time = new Date(element.getAttribute("datetime"));
    const text = time.toLocaleString(locale, { ...formats[element.dataset.local], hourCycle: "h23" });
    element.title ||= element.textContent;
    element.textContent = text + (element.dataset.rest ?? "");
  }
}

addEventListener("DOMContentLoaded", () => {
  showLocalTimes(document);
  const wrong = document.querySelector("[aria-invalid]");
  for (let fold = wrong; (fold = fold?.parentElement.closest("details")); ) fold.open = true;
  wrong?.focus();
  if ("settling" in root.dataset) settle();
});

if (sessionStorage.getItem("pepsi-posted")) {
  sessionStorage.removeItem("pepsi-posted");
  settle();
}
