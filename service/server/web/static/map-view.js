// Renders a trajectory on its map. On a large map, a viewport follows the agent.
// Coordinates are [row, col] and shapes are [height, width].

import { createHtml, createSvg } from "./dom.js";
import { clamp, formatNumber } from "./numbers.js";

const CELL_SIZE = 100; // SVG user units
const MAX_VIEWPORT_CELLS = 12;
const SCROLL_MARGIN_CELLS = 2;
const MAX_PATH_STEPS = 120;
const TILE_TYPES = { "#": "wall", H: "hole", G: "goal", S: "start" };
const TILE_ICON_PATHS = {
  hole: "M35 35L65 65M65 35L35 65",
  goal: "M50 19L58 41L82 42L63 56L70 79L50 66L30 79L37 56L18 42L42 41Z",
};

const isAdjacentOrSame = (from, to) => Math.abs(to[0] - from[0]) + Math.abs(to[1] - from[1]) <= 1;
const createCellRect = () => createSvg("rect", { x: 3, y: 3, width: CELL_SIZE - 6, height: CELL_SIZE - 6, rx: 8 });

export class MapView {
  viewportOrigin = [0, 0];

  // `rows` has one string per map row and one character per tile.
  constructor(container, rows) {
    this.rows = rows;
    this.shape = [rows.length, rows[0].length];
    this.viewportShape = this.shape.map((size) => Math.min(size, MAX_VIEWPORT_CELLS));
    this.mapLayer = createSvg("g");
    const agentCircle = createSvg("circle", { cx: CELL_SIZE / 2, cy: CELL_SIZE / 2, r: 17 });
    this.agentMarker = createSvg("g", { class: "agent" }, createCellRect(), agentCircle);
    this.svg = createSvg("svg", { class: "map", role: "img", "aria-label": "Map" }, this.mapLayer, this.agentMarker);
    this.svg.style.maxWidth = `${8 * this.viewportShape[1]}rem`;
    container.append(this.svg);
    if (Math.max(...this.shape) > MAX_VIEWPORT_CELLS) this.minimap = new Minimap(container, rows);
  }

  renderFrame(frame) {
    const agentState = frame.currentStep.state ?? frame.getStep(frame.stepIndex - 1).state;
    this.#scrollViewport(agentState);
    const [[top, left], [height, width]] = [this.viewportOrigin, this.viewportShape];
    const hasReturn = (state) => frame.visits.getSummary(state)?.returnCount > 0;
    const visibleStates = Array.from({ length: height * width }, (_, index) => [top + Math.floor(index / width), left + (index % width)]);
    frame.extendColorScale(visibleStates.filter(hasReturn).map((state) => frame.visits.getSummary(state).latestReturn));
    const [layerBelowPath, layerAbovePath] = [createSvg("g"), createSvg("g")];
    for (const [row, col] of visibleStates) {
      const cell = createCell(frame, TILE_TYPES[this.rows[row][col]] ?? "floor", frame.visits.getSummary([row, col]));
      cell.setAttribute("transform", `translate(${col * CELL_SIZE} ${row * CELL_SIZE})`);
      cell.dataset.cell = `${row},${col}`;
      (hasReturn([row, col]) ? layerAbovePath : layerBelowPath).append(cell);
    }
    this.mapLayer.replaceChildren(layerBelowPath, ...createTrajectoryPaths(frame, hasReturn), layerAbovePath);
    const viewBox = [left * CELL_SIZE - 2, top * CELL_SIZE - 2, width * CELL_SIZE + 4, height * CELL_SIZE + 4];
    this.svg.setAttribute("viewBox", viewBox.join(" "));
    this.#moveAgent(agentState, frame.isBackward || Boolean(frame.currentStep.isFinal));
    this.minimap?.renderFrame(frame, this.viewportOrigin, this.viewportShape);
  }

  // Centers the viewport on the agent along each axis on which the agent is inside the scroll margin.
  #scrollViewport(agentState) {
    this.viewportOrigin = this.viewportOrigin.map((start, axis) => {
      const [coordinate, size] = [agentState[axis], this.viewportShape[axis]];
      const needsScroll = coordinate < start + SCROLL_MARGIN_CELLS || coordinate >= start + size - SCROLL_MARGIN_CELLS;
      return clamp(needsScroll ? coordinate - (size >> 1) : start, 0, this.shape[axis] - size);
    });
  }

  #moveAgent(state, isOutlineOnly) {
    const { classList, style } = this.agentMarker;
    classList.toggle("animated", Boolean(this.previousState) && isAdjacentOrSame(this.previousState, state));
    classList.toggle("outline-only", isOutlineOnly);
    style.transform = `translate(${state[1] * CELL_SIZE}px, ${state[0] * CELL_SIZE}px)`;
    this.previousState = state;
  }
}

// `visits` is a summary of VisitIndex. The cell shows the most recently computed return and the number of returns.
function createCell(frame, tileType, visits) {
  const rect = createCellRect();
  const cell = createSvg("g", { class: visits ? `${tileType} visited` : tileType }, rect);
  const addLabel = (text, x, y, attributes = { class: "annotation" }) =>
    cell.append(createSvg("text", { x, y, ...attributes }, text));
  if (TILE_ICON_PATHS[tileType]) cell.append(createSvg("path", { d: TILE_ICON_PATHS[tileType] }));
  if (tileType === "start") addLabel("S", 18, 81);
  if (visits?.returnCount) {
    const { background, color } = frame.getReturnColors(visits.latestReturn);
    const returnText = formatNumber(visits.latestReturn, 3);
    [rect.style.fill, cell.style.fill] = [background, color];
    addLabel(returnText, 50, 50, { class: "return", "font-size": Math.min(38, 114 / returnText.length) });
    if (visits.returnCount > 1) addLabel(`×${visits.returnCount}`, 92, 81, { class: "annotation count" });
  } else if (visits) {
    addLabel(formatNumber(visits.lastReward, 2), 7, 20, { class: "annotation reward" });
  }
  return cell;
}

// Returns the SVG paths of the last MAX_PATH_STEPS transitions up to the current step:
// a solid one for adjacent cells and a dotted one for jumps.
function createTrajectoryPaths(frame, hasReturn) {
  const steps = frame.sliceSteps(frame.stepIndex - MAX_PATH_STEPS, frame.stepIndex + 1);
  const states = steps.map((step) => step.state).filter(Boolean);
  const formatCenter = ([row, col]) => `${(col + 0.5) * CELL_SIZE} ${(row + 0.5) * CELL_SIZE}`;
  const pathDataByClass = { "trajectory-path": "", "trajectory-path jump": "" };
  for (const [index, to] of states.slice(1).entries()) {
    const from = states[index];
    // A segment between two return labels would look like a minus sign.
    if (hasReturn(from) && hasReturn(to)) continue;
    const className = isAdjacentOrSame(from, to) ? "trajectory-path" : "trajectory-path jump";
    pathDataByClass[className] += `M${formatCenter(from)}L${formatCenter(to)}`;
  }
  return Object.entries(pathDataByClass).map(([className, d]) => createSvg("path", { class: className, d }));
}

// A canvas with the full map, the visited cells and the outline of the viewport.
class Minimap {
  static SIZE_PX = 384;
  static TILE_COLORS = { "#": "#9aa3b1", H: "#c98d78", G: "#f0a000" };

  constructor(container, rows) {
    this.scale = Minimap.SIZE_PX / Math.max(rows.length, rows[0].length);
    const [height, width] = [rows.length, rows[0].length].map((size) => Math.ceil(size * this.scale));
    const canvas = createHtml("canvas", { width, height, role: "img", "aria-label": "Minimap" });
    this.context = canvas.getContext("2d");
    // Subsampling makes the drawing cost independent of the map size.
    const stride = Math.max(1, Math.floor(1 / this.scale));
    for (let row = 0; row < rows.length; row += stride) {
      for (let col = 0; col < rows[0].length; col += stride) {
        const color = Minimap.TILE_COLORS[rows[row][col]];
        if (color) this.#fillCell([row, col], color, stride * this.scale);
      }
    }
    this.backgroundImage = this.context.getImageData(0, 0, width, height);
    const caption = `Full ${rows.length}×${rows[0].length} map. The rectangle marks the region shown above.`;
    container.append(createHtml("div", { class: "minimap" }, canvas, createHtml("small", {}, caption)));
  }

  #fillCell([row, col], color, sizePx) {
    this.context.fillStyle = color;
    this.context.fillRect(col * this.scale, row * this.scale, sizePx, sizePx);
  }

  renderFrame(frame, [top, left], [height, width]) {
    const { context, scale } = this;
    context.putImageData(this.backgroundImage, 0, 0);
    for (const { state, returnCount, latestReturn } of frame.visits.iterateSummaries()) {
      const color = returnCount ? frame.getReturnColors(latestReturn).background : "#0068a3";
      this.#fillCell(state, color, Math.max(scale, 2));
    }
    Object.assign(context, { strokeStyle: "#d55e00", lineWidth: 6 });
    context.strokeRect(left * scale - 3, top * scale - 3, width * scale + 6, height * scale + 6);
  }
}
