// The image viewer. It fetches a series once, and from then on draws without the server.
//
// A stack comes as one line of JSON, then its pixels as 16-bit values. All panes share one place,
// window and zoom.

const DIFFERENCE_GAINS = [1, 2, 5, 10, 20];
const MAX_ZOOM = 8;
const WHEEL_PER_IMAGE = 40;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

async function fetchStack(url, signal, onProgress) {
  const response = await fetch(url, { signal, redirect: "error" });
  if (!response.ok) throw new Error(await response.text());
  const bytes = new Uint8Array(Number(response.headers.get("Content-Length")));
  const reader = response.body.getReader();
  for (let filled = 0; filled < bytes.length; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended early.");
    bytes.set(value, filled);
    filled += value.length;
    onProgress(filled / bytes.length);
  }
  const start = bytes.indexOf(10) + 1;
  const facts = JSON.parse(new TextDecoder().decode(bytes.subarray(0, start)));
  return { ...facts, pixels: new Uint16Array(bytes.buffer, start) };
}

class Viewer {
  constructor(root) {
    this.root = root;
    this.stage = root.querySelector(".panes");
    this.controls = root.querySelector("form").elements;
    this.message = root.querySelector(".viewer-message");
    this.stacks = [];
    this.wheel = 0;
    this.listen();
    this.load();
  }

  async load() {
    this.loading?.abort();
    const { signal } = (this.loading = new AbortController());
    const urls = this.controls.series.value.split(" ");
    const progress = urls.map(() => 0);
    this.play(false);
    this.stacks = [];
    this.stage.replaceChildren();
    this.root.dataset.state = "loading";
    try {
      this.stacks = await Promise.all(
        urls.map((url, index) =>
          fetchStack(url, signal, (fraction) => {
            progress[index] = fraction;
            this.message.textContent = `Loading, ${Math.round(100 * Math.min(...progress))}%`;
          }),
        ),
      );
    } catch (error) {
      if (signal.aborted) return;
      this.root.dataset.state = "failed";
      this.message.textContent = `The images cannot be shown. ${error.message}`;
      return;
    }
    this.setUp();
    this.root.dataset.state = "ready";
  }

  setUp() {
    const [first] = this.stacks;
    this.slices = first.slices;
    this.slice = Math.floor(this.slices.length / 2);
    this.time = 0;
    this.times = Math.max(...this.slices.map((frames) => frames.length));
    this.panes = this.stacks.map((stack) => this.addPane(stack.caption, stack));
    if (this.stacks.length === 2) this.panes.push(this.addPane("Difference", null));
    this.controls.slice.max = this.slices.length;
    this.controls.time.max = this.times;
    this.controls.slice.closest("label").hidden = this.slices.length < 2;
    this.controls.time.closest("label").hidden = this.times < 2;
    this.controls.play.hidden = this.slices.length * this.times < 2;
    const steps = document.querySelectorAll("[data-steps]")[this.controls.series.selectedIndex];
    Object.assign(steps, { textContent: first.steps, hidden: !first.steps });
    this.reset();
  }

  addPane(caption, stack) {
    const element = this.root.querySelector("template").content.firstElementChild.cloneNode(true);
    const canvas = element.querySelector("canvas");
    const { rows, columns, aspect } = this.stacks[0];
    Object.assign(canvas, { width: columns, height: rows, ariaLabel: caption });
    element.style.setProperty("--aspect", aspect);
    element.classList.toggle("is-ai", Boolean(stack?.is_ai));
    element.addEventListener("dblclick", () => this.enlarge(this.panes.indexOf(pane)));
    this.stage.append(element);
    const context = canvas.getContext("2d");
    const pane = { caption, stack, element, context, image: context.createImageData(columns, rows) };
    return pane;
  }

  reset() {
    // The window's level and width are fractions of the width that was stored with the series.
    Object.assign(this, { level: 0.5, width: 1, zoom: 1, x: 0, y: 0, gain: 5, alone: null });
    this.draw();
  }

  enlarge(index) {
    this.alone = index === this.alone || !this.panes[index] ? null : index;
    this.draw();
  }

  step(slices, times) {
    if (this.slices.length < 2) times += slices;
    if (this.times < 2) slices += times;
    this.slice += slices;
    this.time = (((this.time + times) % this.times) + this.times) % this.times;
  }

  // Plays through time where there is any, and else through the slices.
  play(wanted) {
    clearInterval(this.timer);
    this.timer = null;
    this.controls.play.textContent = wanted ? "Pause" : "Play";
    if (!wanted) return;
    this.timer = setInterval(() => {
      if (this.times > 1) this.time = (this.time + 1) % this.times;
      else this.slice = (this.slice + 1) % this.slices.length;
      this.draw();
    }, this.stacks[0].frame_ms);
  }

  draw() {
    this.slice = clamp(this.slice, 0, this.slices.length - 1);
    this.level = clamp(this.level, -0.5, 2.5);
    this.width = clamp(this.width, 0.02, 3);
    this.zoom = clamp(this.zoom, 1, MAX_ZOOM);
    const reach = (this.zoom - 1) / 2;
    this.x = clamp(this.x, -reach, reach);
    this.y = clamp(this.y, -reach, reach);
    const frames = this.slices[this.slice];
    const frame = frames[Math.min(this.time, frames.length - 1)];
    const place = [
      `Slice ${this.slice + 1} of ${this.slices.length}`,
      this.times > 1 && `frame ${this.time + 1} of ${this.times}`,
      frame.note,
    ];
    this.stage.style.setProperty("--panes", this.alone === null ? this.panes.length : 1);
    this.panes.forEach((pane, index) => {
      pane.element.hidden = this.alone !== null && this.alone !== index;
      if (!pane.element.hidden) this.drawPane(pane, frame, place.filter(Boolean).join(", "));
    });
    const shown = { ...this, slice: this.slice + 1, time: this.time + 1 };
    for (const name of ["slice", "time", "level", "width", "zoom"]) {
      this.controls[name].value = shown[name];
    }
  }

  drawPane({ caption, stack, element, context, image }, frame, place) {
    const [first, second] = this.stacks;
    const size = first.rows * first.columns;
    const pixelsOf = ({ pixels }) => pixels.subarray(frame.index * size, (frame.index + 1) * size);
    const [centre, storedWidth] = first.window;
    const black = centre + storedWidth * (this.level - 0.5 - this.width / 2);
    const slope = 255 / (storedWidth * this.width);
    const grey = new Uint8ClampedArray(size);
    // The pane's own stack, or the one to subtract, in the first stack's stored values.
    const own = stack ?? second;
    const [pixels, ratio] = [pixelsOf(own), first.scale / own.scale];
    const shift = (own.offset - first.offset) * first.scale;
    if (stack) {
      for (let i = 0; i < size; i++) grey[i] = (pixels[i] * ratio + shift - black) * slope;
    } else {
      const [others, gain] = [pixelsOf(first), slope * this.gain];
      for (let i = 0; i < size; i++) grey[i] = Math.abs(pixels[i] * ratio + shift - others[i]) * gain;
    }
    const colours = new Uint32Array(image.data.buffer);
    for (let i = 0; i < size; i++) colours[i] = 0xff000000 | (grey[i] * 0x010101);
    context.putImageData(image, 0, 0);
    context.canvas.style.transform = `translate(${100 * this.x}%, ${100 * this.y}%) scale(${this.zoom})`;
    element.querySelector("figcaption").textContent = stack ? caption : `${caption} × ${this.gain}`;
    element.querySelector(".place").textContent = place;
    element.querySelectorAll(".side").forEach((side, index) => {
      side.textContent = frame.sides[index];
    });
  }

  keys(shift) {
    const move = (x, y) => () => {
      if (shift) Object.assign(this, { x: this.x - x / 10, y: this.y - y / 10 });
      else this.step(y, x);
    };
    return {
      ArrowUp: move(0, -1),
      ArrowDown: move(0, 1),
      ArrowLeft: move(-1, 0),
      ArrowRight: move(1, 0),
      PageUp: () => this.step(-10, 0),
      PageDown: () => this.step(10, 0),
      Home: () => (this.slice = 0),
      End: () => (this.slice = Infinity),
      " ": () => this.play(!this.timer),
      "+": () => this.zoomBy(1.25),
      "=": () => this.zoomBy(1.25),
      "-": () => this.zoomBy(0.8),
      l: () => (this.level += shift ? -0.05 : 0.05),
      w: () => (this.width *= shift ? 1 / 1.1 : 1.1),
      d: () => (this.gain = DIFFERENCE_GAINS.find((gain) => gain > this.gain) ?? 1),
      1: () => this.enlarge(0),
      2: () => this.enlarge(1),
      3: () => this.enlarge(2),
      r: () => this.reset(),
      f: () => this.fullScreen(),
      n: () => this.nextSeries(shift ? -1 : 1),
    };
  }

  zoomBy(factor) {
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    Object.assign(this, { x: (this.x * zoom) / this.zoom, y: (this.y * zoom) / this.zoom, zoom });
  }

  fullScreen() {
    if (document.fullscreenElement) document.exitFullscreen();
    else this.root.requestFullscreen();
  }

  nextSeries(step) {
    const { series } = this.controls;
    if (series.length < 2) return;
    series.selectedIndex = (series.selectedIndex + step + series.length) % series.length;
    this.load();
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isCharacter = event.key.length === 1 && event.key !== " ";
    // A focused slider or button keeps the arrows and the space bar.
    if (!isCharacter && event.target !== this.stage) return;
    const act = this.keys(event.shiftKey)[isCharacter ? event.key.toLowerCase() : event.key];
    if (!act) return;
    event.preventDefault();
    act();
  }

  onWheel(event) {
    if (!event.ctrlKey && this.slices.length * this.times < 2) return;
    event.preventDefault();
    if (event.ctrlKey) return this.zoomBy(event.deltaY < 0 ? 1.1 : 1 / 1.1);
    // A mouse's notch is one image. A touch pad sends many small steps, which add up.
    this.wheel += event.deltaMode ? WHEEL_PER_IMAGE * event.deltaY : event.deltaY;
    if (Math.abs(this.wheel) < WHEEL_PER_IMAGE) return;
    this.step(Math.sign(this.wheel), 0);
    this.wheel = 0;
  }

  onDrag({ buttons, shiftKey, movementX, movementY }) {
    if (buttons === 1 && !shiftKey) {
      this.width *= Math.exp(movementX / 300);
      this.level += movementY / 500;
    } else {
      const canvas = this.stage.querySelector("figure:not([hidden]) canvas");
      this.x += movementX / canvas.offsetWidth;
      this.y += movementY / canvas.offsetHeight;
    }
    this.draw();
  }

  onControl({ target: { name, valueAsNumber } }) {
    if (name === "zoom") this.zoomBy(valueAsNumber / this.zoom);
    else if (name === "slice" || name === "time") this[name] = valueAsNumber - 1;
    else if (name === "level" || name === "width") this[name] = valueAsNumber;
  }

  listen() {
    const { root, stage, controls } = this;
    const on = (target, type, change) => {
      const listener = (event) => {
        if (this.stacks.length) change(event);
        if (this.stacks.length) this.draw();
      };
      target.addEventListener(type, listener, { passive: false });
    };
    on(root, "keydown", (event) => this.onKey(event));
    on(root, "input", (event) => this.onControl(event));
    on(stage, "wheel", (event) => this.onWheel(event));
    on(controls.play, "click", () => this.play(!this.timer));
    on(controls.restore, "click", () => this.reset());
    on(controls.full, "click", () => this.fullScreen());
    stage.addEventListener("pointermove", (event) => {
      if (event.buttons && this.stacks.length) this.onDrag(event);
    });
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
    controls.series.addEventListener("change", () => this.load());
  }
}

document.querySelectorAll(".viewer").forEach((root) => new Viewer(root));
