// A line chart of one error metric over a job's snapshots, with a marker on the current snapshot.

import { createHtml, createSvg } from "./dom.js";
import { formatInteger, formatNumber } from "./numbers.js";

const METRIC_TITLES = { rms_error: "RMS error of the values", gap: "Optimality gap" };
const [WIDTH, HEIGHT] = [360, 150];
const [LEFT, RIGHT, TOP, BOTTOM] = [48, WIDTH - 10, 10, HEIGHT - 24];

const createLabel = (text, x, y, anchor) => createSvg("text", { x, y, "text-anchor": anchor }, text);

export class ErrorCurve {
  // Appends a chart to `container` for each metric that `history` has. `unit` is "episodes" or "steps".
  static createAll(container, history, unit) {
    const metrics = Object.keys(METRIC_TITLES).filter((metric) => history.some((item) => item[metric] !== null));
    return metrics.map((metric) => new ErrorCurve(container, history, unit, metric));
  }

  constructor(container, history, unit, metric) {
    this.errors = history.map((item) => item[metric]);
    const [maxProgress, maxError] = [history.at(-1)[unit], Math.max(...this.errors) || 1];
    this.points = history.map((item) => [
      LEFT + ((RIGHT - LEFT) * item[unit]) / maxProgress,
      BOTTOM - ((BOTTOM - TOP) * item[metric]) / maxError,
    ]);
    // A snapshot without an error interrupts the line. "h0" draws an isolated point as a dot.
    const segments = this.points.map((point, index) => {
      if (this.errors[index] === null) return "";
      return (this.errors[index - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    this.cursor = createSvg("path", { class: "cursor" });
    this.marker = createSvg("circle", { r: 4.5 });
    this.valueLabel = createHtml("b");
    container.append(
      createHtml("p", { "data-metric": metric }, `${METRIC_TITLES[metric]}: `, this.valueLabel),
      createSvg(
        "svg",
        { class: "error-curve", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${METRIC_TITLES[metric]} by snapshot` },
        createSvg("path", { class: "axes", d: `M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}` }),
        createLabel(formatNumber(maxError, 3), LEFT - 6, TOP + 4, "end"),
        createLabel("0", LEFT - 6, BOTTOM + 4, "end"),
        createLabel(`${formatInteger(maxProgress)} ${unit}`, RIGHT, HEIGHT - 6, "end"),
        this.cursor,
        createSvg("path", { class: "series", d: segments.join("") }),
        this.marker,
      ),
    );
  }

  markSnapshot(index) {
    const [error, [x, y]] = [this.errors[index], this.points[index]];
    this.valueLabel.textContent = error === null ? "unbounded or unknown" : formatNumber(error);
    this.cursor.setAttribute("d", `M${x} ${TOP}V${BOTTOM}`);
    this.marker.setAttribute("transform", `translate(${x} ${y})`);
    this.marker.setAttribute("visibility", error === null ? "hidden" : "visible");
  }
}
