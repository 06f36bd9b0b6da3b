// A stand-in for Claude Code that runs the real mod: its hooks, a clock that the test moves, and a
// Python whose orders the test writes. tests/e2e holds the mod to the real client.
import { appendFileSync, cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { pathToFileURL } from "node:url"

const HOOKS = new URL("../../../../src/warmline/clients/claude_code/mod/hooks", import.meta.url)
export const LAUNCH = {
  python: "/venv/python",
  env: {},
  home: "/state",
  settings: "/state/config.toml",
  snapshots: "/state/snapshots",
  watch: ["/state/changes"],
}
export const USAGE = {
  input_tokens: 3,
  output_tokens: 1,
  cache_read_input_tokens: 150_000,
  cache_creation_input_tokens: 0,
}

// The mod keeps its state in its modules, so each session imports a copy of its own.
export async function open({ isInteractive = true, launch = LAUNCH, ...overrides } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "mod-"))
  cpSync(HOOKS, folder, { recursive: true })
  writeFileSync(join(folder, "package.json"), '{ "type": "module" }')
  writeFileSync(join(folder, "launch.js"), `export default ${JSON.stringify(launch)}`)
  const session = Object.assign(new Session(), overrides)
  Date.now = () => session.now * 1000
  performance.now = () => session.awakeS * 1000
  const { register } = await import(pathToFileURL(join(folder, "register.js")))
  rmSync(folder, { recursive: true })
  register((name, ...rest) => session.hooks.set(name, { hook: rest.pop(), only: rest[0] ?? {} }))
  await session.fire("session.start", { isInteractive })
  await session.fire("classic.SessionStart", { source: "startup" })
  return session
}

// A session that has finished one turn, and has been ordered to send a beat in 285 seconds.
export async function openWithBeat(order = {}, step = {}) {
  const session = await open()
  const at = session.now + 285
  const beat = { id: 7, thread: "main", at, deadline: at + 5, abandon_at: at + 13, ...order }
  session.orders = () => ({ beats: session.reports.length === 1 ? [beat] : [] })
  await session.request(step)
  await session.endTurn()
  return Object.assign(session, { beat })
}

class Session {
  // What a test may change.
  settings = { thinking: true }
  model = "claude-opus-5-6"
  draft = ""
  usage = {}
  agents = []
  messages = []
  env = {}
  files = {}
  orders = () => ({})
  complete = async () => ({ usage: USAGE })
  ask = async () => "Yes"
  run = async (argv, { stdin }) => this.relay(stdin)

  // What the mod has done.
  commands = []
  reports = []
  beats = []
  logged = []
  status = undefined

  now = 1_800_000_000
  awakeS = 0 // timers go by this clock, which stands still while the machine sleeps
  timers = new Set()
  hooks = new Map()
  store = { version: 0 }

  $ = {
    agent: { list: async () => this.agents },
    clock: {
      after: (ms, act) => this.setTimer(ms, act),
      every: (ms, act) => this.setTimer(ms, act, ms / 1000),
      sleep: (ms) => new Promise((wake) => this.setTimer(ms, wake)),
    },
    command: { register: async () => {} },
    config: {
      list: async () => Object.entries(this.settings).map(([key, value]) => ({ key, value })),
    },
    env: {
      get: async (name) => this.env[name],
      set: async (name, value) => (this.env[name] = value),
    },
    fs: {
      exists: async (path) => path in this.files,
      read: async (path) => this.files[path] ?? Promise.reject(new Error(`no ${path}`)),
      stat: async (path) => ({ size: this.files[path]?.length }),
      write: async (path, text) => (this.files[path] = text),
    },
    model: {
      complete: (request, options) => {
        this.beats.push({ ...request, at: this.now })
        return this.complete(request, options)
      },
    },
    plugin: { root: "/plugin/1" },
    process: {
      hookEnv: async () => ({ CLAUDE_PLUGIN_DATA: "/data" }),
      run: (argv, options) => {
        this.commands.push({ argv, ...options })
        return this.run(argv, options)
      },
    },
    prompt: { read: async () => ({ text: this.draft }) },
    session: {
      id: async () => "s1",
      messages: async () => this.messages,
      model: async () => this.model,
      root: async () => "/code/shop",
      surfaces: async () => ["terminal"],
      usage: async () => this.usage,
      version: async () => ({ version: "2.1.358" }),
    },
    store: {
      get: async () => this.store,
      set: async (key, value, { ifVersion }) => {
        const isSet = ifVersion === this.store.version
        if (isSet) this.store = { value, version: ifVersion + 1 }
        return { isSet }
      },
    },
    ui: {
      ask: (text, options) => this.ask(text, options),
      invalidate: () => {},
      log: (line) => this.logged.push(line),
      resolve: async () => ({ Box: (box) => box.children, Text: (text) => text.children }),
      status: (text) => (this.status = text),
    },
  }

  // Every note that Python has been given, or those of one kind.
  notes(kind) {
    const all = this.reports.flatMap((report) => report.events)
    return all.filter((note) => !kind || note.kind === kind)
  }

  halts() {
    return this.notes("halt").map(({ thread, reason }) => `${thread} ${reason}`)
  }

  async relay(stdin) {
    // test_mod.py reads these with the types that the real relay uses.
    if (process.env.MOD_REPORTS) appendFileSync(process.env.MOD_REPORTS, `${stdin}\n`)
    this.reports.push(JSON.parse(stdin))
    const orders = { beats: [], notices: [], ...(await this.orders(this.reports.at(-1))) }
    return { exitCode: 0, stdout: JSON.stringify(orders) }
  }

  async fire(name, event = {}, next = async () => ({})) {
    const { hook, only } = this.hooks.get(name)
    const isHeard = Object.entries(only).every(([key, value]) => event[key] === value)
    return isHeard ? hook(this.$, event, next) : next(event)
  }

  // One API call. `during` runs while its reply is awaited.
  async request({ agentId, effort, model = this.model, during, ...reply } = {}) {
    const response = { usage: USAGE, toolUses: [], answer: "Done.", stopReason: "end", ...reply }
    const steps = await this.fire("turn.step", { agentId, effort, model }, async function* () {
      await during?.()
      return response
    })
    return (await steps.next()).value
  }

  async endTurn(agentId) {
    await this.fire("turn.complete", { agentId })
    await this.pass(1)
  }

  setTimer(ms, act, everyS) {
    const timer = { at: this.awakeS + ms / 1000, act, everyS }
    this.timers.add(timer)
    return { cancel: () => this.timers.delete(timer) }
  }

  // Lets time go by, and fires each timer that falls due.
  async pass(seconds) {
    const end = this.awakeS + seconds
    for (;;) {
      await new Promise(setImmediate)
      const [timer] = [...this.timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at)
      this.now += (timer?.at ?? end) - this.awakeS
      this.awakeS = timer?.at ?? end
      if (!timer) return
      if (timer.everyS) timer.at += timer.everyS
      else this.timers.delete(timer)
      timer.act()
    }
  }

  // Moves the wall clock alone, as sleep does, or a correction of the time.
  stepClock(seconds) {
    this.now += seconds
  }
}
