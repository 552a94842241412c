// Names, labels and messages are users' text, so they are only ever set as textContent.
const STATUS_MS = 500, PICTURE_MS = 125;
const tiles = new Map();
const main = document.querySelector("main"), summary = document.querySelector("#summary");
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

async function showPictures(name, tile) {
  const image = tile.querySelector("img");
  while (tiles.get(name) === tile) {
    const pause = sleep(PICTURE_MS), moving = tile.dataset.state === "running";
    if (+tile.dataset.frames && (moving || tile.dataset.shown !== tile.dataset.frames) && !document.hidden) {
      tile.dataset.shown = tile.dataset.frames;
      image.src = `frame.jpg?channel=${encodeURIComponent(name)}&n=${Date.now()}`;
      await image.decode().catch(() => sleep(STATUS_MS));
    }
    await pause;
  }
}

function tileOf(name) {
  if (!tiles.has(name)) {
    const tile = document.querySelector("template").content.firstElementChild.cloneNode(true);
    tile.querySelector("h2").textContent = tile.querySelector("img").alt = name;
    tiles.set(name, main.appendChild(tile));
    showPictures(name, tile);
  }
  return tiles.get(name);
}

function counted(labels) {
  const counts = new Map();
  for (const label of labels) counts.set(label, (counts.get(label) ?? 0) + 1);
  return [...counts].map(([label, count]) => (count > 1 ? `${label} × ${count}` : label)).join(", ");
}

function show(statuses) {
  for (const status of statuses) {
    const tile = tileOf(status.channel);
    Object.assign(tile.dataset, { state: status.state, frames: status.frames });
    const texts = {
      state: status.state,
      message: status.message,
      size: status.size?.join(" × ") ?? "",
      rate: status.rate.toFixed(1),
      age: status.age === null ? "–" : `${Math.round(status.age * 1000)} ms`,
      dropped: status.dropped,
      reconnects: status.reconnects,
      found: status.state === "lost" ? "" : counted(status.labels),
    };
    for (const [name, text] of Object.entries(texts)) tile.querySelector(`.${name}`).textContent = text;
  }
  for (const [name, tile] of tiles) {
    if (!statuses.some((status) => status.channel === name)) {
      tile.remove();
      tiles.delete(name);
    }
  }
  const columns = Math.ceil(Math.sqrt(statuses.length)) || 1;
  main.style.setProperty("--columns", columns);
  main.style.setProperty("--rows", Math.ceil(statuses.length / columns) || 1);
  const running = statuses.filter((status) => status.state === "running").length;
  const rate = statuses.reduce((sum, status) => sum + status.rate, 0);
  summary.textContent = `${running} of ${statuses.length} running, ${rate.toFixed(0)} frames/s`;
}

async function poll() {
  for (;;) {
    const statuses = await fetch("status.json").then((answer) => answer.json()).catch(() => null);
    document.body.classList.toggle("gone", !statuses);
    if (statuses) show(statuses);
    else {
      summary.textContent = "The pipeline does not answer";
      for (const tile of tiles.values()) tile.dataset.state = "";
    }
    await sleep(STATUS_MS);
  }
}

poll();
