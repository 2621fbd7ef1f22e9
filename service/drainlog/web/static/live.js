// Keeps a page about the present up to date. Every page works without it.
const REFRESH_MS = 5000;
const PATIENCE_MS = 30000;

async function refresh() {
  const shown = document.querySelector("main[data-live]");
  if (!shown) return;
  // Leave the page alone while someone is copying from it, or moving through it by keyboard.
  if (!document.hidden && getSelection().isCollapsed && !shown.querySelector(":focus-visible")) {
    let fresh = null;
    try {
      const url = location.origin + location.pathname + location.search;
      const reply = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
      if (reply.ok) fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    } catch {
      // The notice below says so.
    }
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh) shown.replaceWith(fresh);
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
