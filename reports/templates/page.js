// The page is whole without this script, which adds the filters and the SVG downloads.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const filters = document.querySelector(".filters");

function applyFilters() {
  const chosen = [...new FormData(filters)].filter(([, value]) => value);
  for (const item of all("[data-verdict]")) item.hidden = chosen.some(([key, value]) => item.dataset[key] !== value);
  for (const group of all("[data-group]")) {
    group.hidden = chosen.length > 0 && !group.querySelector("[data-verdict]:not([hidden])");
  }
  const count = `Showing ${all(".case:not([hidden])").length} of ${all(".case").length} cases`;
  filters.querySelector("output").textContent = chosen.length ? count : "";
  filters.classList.toggle("active", chosen.length > 0);
}

// A link must reach its target even where a filter or a fold hides it.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.closest("[hidden]")) {
    filters.reset();
    applyFilters();
  }
  target?.closest("details")?.setAttribute("open", "");
}

function saveFigure(figure) {
  const svg = figure.querySelector("svg").cloneNode(true);
  const style = document.createElementNS(svg.namespaceURI, "style");
  style.textContent = document.getElementById("figure-style").textContent + "svg { background: #fff; }";
  svg.prepend(style);
  const link = document.createElement("a");
  link.href = "data:image/svg+xml," + encodeURIComponent(new XMLSerializer().serializeToString(svg));
  link.download = [figure.closest(".case, .study")?.dataset.name, figure.dataset.name].filter(Boolean).join("-") + ".svg";
  link.click();
}

if (filters) {
  filters.hidden = false;
  filters.addEventListener("change", applyFilters);
  // Going back restores the menus without a change event.
  addEventListener("pageshow", applyFilters);
}
addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
for (const figure of all("figure").filter((figure) => figure.querySelector("svg"))) {
  const button = Object.assign(document.createElement("button"), { textContent: "SVG", onclick: () => saveFigure(figure) });
  const holder = Object.assign(document.createElement("span"), { className: "downloads" });
  holder.append(button);
  figure.querySelector("figcaption").append(holder);
}
