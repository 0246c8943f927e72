// Zoom and pan by wheel, drag, pinch and buttons.

import { getElement } from "./common.js";

const MAX_SCALE = 16;
export const ZOOM_STEP = 1.5;

export class Zoom {
  #viewport = getElement("viewport");
  #pointers = new Map();
  #scale = 1;
  #x = 0;
  #y = 0;

  constructor() {
    const viewport = this.#viewport;
    viewport.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), this.#locatePointer(event));
    }, { passive: false });
    viewport.ondblclick = (event) => event.target === viewport && this.zoomBy(2, this.#locatePointer(event));
    viewport.onpointerdown = (event) => {
      if (event.target !== viewport || event.button) return;
      viewport.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#locatePointer(event));
    };
    viewport.onpointermove = (event) => this.#movePointer(event);
    viewport.onpointerup = viewport.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    getElement("zoom-in").onclick = () => this.zoomBy(ZOOM_STEP);
    getElement("zoom-out").onclick = () => this.zoomBy(1 / ZOOM_STEP);
    getElement("zoom-reset").onclick = () => this.resetZoom();
  }

  resetZoom() {
    this.zoomBy(1 / MAX_SCALE);
  }

  /** Multiply the scale by `factor`. The point (x, y) of the viewport stays fixed. */
  zoomBy(factor, [x, y] = [this.#viewport.clientWidth / 2, this.#viewport.clientHeight / 2]) {
    const scale = Math.min(Math.max(this.#scale * factor, 1), MAX_SCALE);
    const change = 1 - scale / this.#scale;
    this.#scale = scale;
    this.panBy((x - this.#x) * change, (y - this.#y) * change);
  }

  panBy(dx, dy) {
    const clampOffset = (offset, size) => Math.min(0, Math.max(offset, size * (1 - this.#scale)));
    this.#x = clampOffset(this.#x + dx, this.#viewport.clientWidth);
    this.#y = clampOffset(this.#y + dy, this.#viewport.clientHeight);
    getElement("layers").style.transform = `translate(${this.#x}px, ${this.#y}px) scale(${this.#scale})`;
  }

  #locatePointer(event) {
    const { left, top } = this.#viewport.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #movePointer(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const current = this.#locatePointer(event);
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, current);
    if (!other) return this.panBy(current[0] - previous[0], current[1] - previous[1]);
    const measureDistance = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
    this.zoomBy(measureDistance(current) / measureDistance(previous), other);
  }
}
