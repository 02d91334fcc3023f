// Tells a kernel which cells its notebook has, and keeps the answer.

const MODULES = "__import__('sys').modules";
const NOTHING = { stale: [], unrun: [], headless: [], ran: {}, names: [], readers: [], next: null, outputs: {} };
const GONE = ["restarting", "autorestarting", "dead"];

const textOf = (cell) => cell.sharedModel.getSource();
const outputsOf = (cell) => Array.from({ length: cell.outputs?.length ?? 0 }, (_, i) => cell.outputs.get(i));
const tagsOf = (cell) => outputsOf(cell).map((output) => output.metadata.tfnb).filter(Boolean);
// A JSON string is also a Python literal, since stringify leaves non-BMP characters unescaped.
const literal = (text) => JSON.stringify(text);

/** One for each document, however many views it has. */
export class Link {
  listeners = new Set();
  wantsExplorer = false;
  explorer = null; // the kernel's last word on the docked explorer: see tfnb/widgets/dock.py
  restarted = false;
  press = null; // names one press of the toolbar button, while its cells run
  #answer = NOTHING;
  #known = new Set(); // the ids that the answer is about
  #announced = false;
  #following = false;
  #again = false;
  #timer = null;

  constructor(context, kernelspecs) {
    this.context = context;
    this.kernelspecs = kernelspecs;
    const session = context.sessionContext;
    session.statusChanged.connect((_, status) => GONE.includes(status) && this.#forget(true));
    session.kernelChanged.connect((_, { oldValue, newValue }) => {
      this.#forget(Boolean(oldValue) && oldValue.id === newValue?.id); // a restart is reported here too
      this.follow();
    });
    context.model.contentChanged.connect(() => {
      this.#timer ??= setTimeout(() => this.#notify(), 50);
    });
    Promise.all([context.ready, kernelspecs.ready]).then(() => {
      this.#notify();
      this.follow();
    });
  }

  get kernel() {
    return this.context.sessionContext.session?.kernel;
  }

  get #cells() {
    return this.context.isReady && !this.context.isDisposed ? [...this.context.model.cells] : [];
  }

  /** Whether this is a Python notebook that uses tfnb. */
  get isActive() {
    const language = this.kernelspecs.specs?.kernelspecs[this.kernel?.name]?.language;
    return /^python/i.test(language) && this.#cells.some((cell) => /tfnb|%%graph/.test(textOf(cell)));
  }

  /** The ids of the cells that need a run, in notebook order, each with the reason. */
  due() {
    const { stale, unrun, headless, ran, names, readers } = this.#answer;
    const assigns = new RegExp(`^\\s*(${names.join("|")})(\\[.*\\]|\\.\\w+)*\\s*[-+*/]?=(?!=)`, "m");
    const code = this.#cells.filter((cell) => cell.type === "code");
    const disturbed = this.#disturbed(code);
    const reason = (cell) => {
      const isGraphCell = /^\s*%%graph\b/.test(textOf(cell));
      const isNew = readers.length && !this.#known.has(cell.id);
      if (headless.includes(cell.id) && !isGraphCell) return "headless";
      if (unrun.includes(cell.id) || (isNew && (isGraphCell || (names.length && assigns.test(textOf(cell)))))) return "unrun";
      if (Object.hasOwn(ran, cell.id) && ran[cell.id] !== textOf(cell)) return "edited";
      return (stale.includes(cell.id) || disturbed.has(cell.id)) && "stale";
    };
    return new Map(code.map((cell) => [cell.id, reason(cell)]).filter(([, why]) => why));
  }

  /** The cells that a move or a deletion since the last answer may bear on. */
  #disturbed(code) {
    const present = new Set(code.map((cell) => cell.id));
    const { readers } = this.#answer;
    const before = readers.map(([id]) => id).filter((id) => present.has(id));
    const now = [...present].filter((id) => before.includes(id));
    const moved = now.filter((id, row) => id !== before[row]);
    return new Set([...moved, ...readers.flatMap(([id, its]) => (present.has(id) ? [] : its))]);
  }

  /** The id of the cell that the toolbar button should run now, if any. */
  get next() {
    return this.#answer.next;
  }

  /** Before a cell runs. The cells of a "Run All" share one request. */
  announce() {
    if (this.#announced) return;
    this.#announced = true;
    queueMicrotask(() => (this.#announced = false));
    this.sync();
  }

  /** After a cell has run. While one request waits behind other cells, no more are queued. */
  async follow() {
    this.#again = true;
    if (this.#following) return;
    this.#following = true;
    while (this.#again) {
      this.#again = false;
      await this.sync();
    }
    this.#following = false;
  }

  /** The request leaves before this returns, so it is ahead of any that the caller then sends. */
  async sync() {
    this.#answer = { ...this.#answer, next: null };
    if (!this.isActive) return;
    const kernel = this.kernel;
    const user_expressions = this.#expressions();
    const known = new Set(this.#cells.filter((cell) => cell.type === "code").map((cell) => cell.id));
    const request = { code: "", silent: true, store_history: false, stop_on_error: false, user_expressions };
    let content;
    try {
      ({ content } = await kernel.requestExecute(request).done);
    } catch {
      return; // the kernel has gone
    }
    if (kernel !== this.kernel) return;
    if (content.status === "aborted") return this.sync(); // it was queued behind a cell that failed
    if (content.status !== "ok") return;
    // An expression fails, and so has no data, until tfnb is loaded.
    const { cells, dock } = content.user_expressions ?? {};
    this.#answer = cells?.data ? JSON.parse(cells.data["text/plain"]) : NOTHING;
    this.#known = known;
    this.#updateOutputs();
    this.explorer = dock?.data?.["application/json"] ?? {};
    this.#notify();
  }

  /** A page that has been reloaded no longer gets the kernel's updates to earlier outputs. */
  #updateOutputs() {
    const { outputs } = this.#answer;
    for (const cell of Object.keys(outputs).length ? this.#cells : []) {
      outputsOf(cell).forEach((output, index) => {
        const bundle = outputs[output.metadata.tfnb];
        if (bundle) cell.outputs.set(index, { output_type: "display_data", ...bundle });
      });
    }
  }

  #expressions() {
    const cells = this.#cells.map((cell) => ({ id: cell.id, type: cell.type, text: textOf(cell), outputs: tagsOf(cell) }));
    const notebook = JSON.stringify({ notebook: this.context.path, cells, press: this.press });
    // Left on the shell, because a "Run All" may load tfnb and dock before the next request.
    const greet = `setattr(get_ipython(), '_tfnb_client', ${literal(this.kernel.clientId)})`;
    const poll = `__import__('tfnb.widgets.dock').widgets.dock.poll(${this.wantsExplorer ? "True" : "False"})`;
    return {
      cells: `${MODULES}['tfnb.notebook.front_end'].sync(${literal(notebook)})`,
      dock: `${greet} or ${MODULES}['tfnb.session'] and ${poll}`,
    };
  }

  #forget(restarted) {
    this.#answer = NOTHING;
    this.explorer = null;
    this.restarted = restarted;
    this.#notify();
  }

  #notify() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.listeners.forEach((listener) => listener());
  }
}
