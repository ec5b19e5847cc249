function appendElement(parent, name, attributes = {}, text = "") {
  const namespace = name === "svg" || name === "path" ? "2000/svg" : "1999/xhtml";
  const child = document.createElementNS(`http://www.w3.org/${namespace}`, name);
  for (const [key, value] of Object.entries(attributes)) child.setAttribute(key, value);
  child.textContent = text;
  return parent.appendChild(child);
}

/** Returns the smallest round axis limit that is at least `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value) * power;
}

/** Adds a chart of stacked series, `durationMs` wide. Returns a function that draws an array of samples. */
export function addChart(parent, durationMs, { id, title, series, stepped }) {
  const figure = appendElement(parent, "figure", { id });
  const caption = appendElement(figure, "figcaption");
  appendElement(caption, "b", {}, title);
  const plot = appendElement(figure, "div", { class: "plot" });
  const svg = appendElement(plot, "svg", { preserveAspectRatio: "none", role: "img", "aria-label": title });
  const layers = Object.entries(series).map(([name, label]) => {
    appendElement(caption, "span", { class: "legend", "data-series": name }, label);
    return { name, path: appendElement(svg, "path", { "data-series": name }) };
  });

  return (samples) => {
    const startTime = samples.at(-1).time - durationMs;
    const getX = (index) => Math.round(samples[Math.max(index, 0)].time - startTime);
    const toPoints = (heights) =>
      heights.flatMap((y, index) =>
        (stepped ? [index - 1, index] : [index]).map((at) => `${getX(at)},${-y}`),
      );
    let lowerEdge = samples.map(() => 0);
    for (const { name, path } of layers) {
      const upperEdge = samples.map((sample, index) => lowerEdge[index] + sample[name]);
      path.setAttribute("d", `M${[...toPoints(upperEdge), ...toPoints(lowerEdge).reverse()].join("L")}Z`);
      lowerEdge = upperEdge;
    }
    const top = roundUp(Math.max(1, ...lowerEdge));
    svg.setAttribute("viewBox", `0 ${-top} ${durationMs} ${top}`);
    plot.dataset.top = top;
  };
}

export function addAxis(parent, labels) {
  const row = appendElement(parent, "div", { class: "axis" });
  for (const label of labels) appendElement(row, "span", {}, label);
}
