// Tells warmline what the session does, keeps its timers, and sends the beats that it orders.
// No policy lives here. Hooks only take notes; Python runs from a timer, off the turn's path.
import launch from "./launch.js" // written by `warmline install`
import { cacheFacts, coldWarning, noteResume } from "./notices.js"

const MAIN = "main"
const BEAT_PROMPT = "warmline keep-warm: this request only renews the prompt cache. Reply: ok"
const SUBCOMMANDS = ["status", "log", "hold", "pause", "resume"]
const PEOPLE = ["composer", "bridge", "sdk", "slack-ping"]
// Settings in the cache key. Some change by a shortcut that raises no event, so they are compared.
const KEYED_SETTINGS = {
  model: "model_changed",
  thinking: "setting_changed",
  fast: "setting_changed",
  apiKey: "account_changed",
}
const KEY_CHANGING_COMMANDS = {
  effort: "setting_changed",
  "reload-plugins": "setting_changed",
  login: "account_changed",
  logout: "account_changed",
}
const BATCH_S = 15 // a busy turn starts Python no more often than this
const WATCH_S = 5
const SHORTEST_WAIT_S = 0.025
const RETRY_S = 60
const CLOCK_STEP_S = 2
const MOST_EVENTS = 2000

const owner = crypto.randomUUID()
const threads = new Map() // name -> { settings, moves, isWorking, haltedBy }
const sending = new Set()
let events = []
let lastEvent = 0
let orders = { beats: [] }
let syncAt = Infinity
let retryAt = 0
let tickedAt = 0
let timer
let ticks = Promise.resolve()
let watched
let skew = clockSkew()
let rateLimits = []
let jobs = []
let isInteractive = false
let isIdle = false
let isAsking = false
let personActed = false
let hasSynced = false
let wasResumed = false

export function register(on) {
  on("session.start", async ($, e, next) => {
    isInteractive = e.isInteractive
    await $.command.register({
      name: "warmline",
      description: "Show, hold, pause or resume the warming of this session's cache",
      argumentHint: "[status | log | hold 3h | pause | resume]",
      immediate: true,
    })
    if (isInteractive && wasResumed) syncWithin($, 0)
    return next(e)
  })

  on("classic.SessionStart", ($, e, next) => {
    wasResumed = noteResume(e, now())
    if (isInteractive && wasResumed) syncWithin($, 0)
    return next(e)
  })

  // Only the first key into an empty box is heard, so typing is as quick as ever.
  on("prompt.edit", { text: "" }, ($, e, next) => {
    warnIfCold($, e.inputText)
    return next(e)
  })

  on("prompt.change", ($, e, next) => {
    warnIfCold($, e.text)
    return next(e)
  })

  on("turn.step", async function* ($, e, next) {
    const name = e.agentId ?? MAIN
    const thread = threads.get(name) ?? threads.set(name, { moves: 0 }).get(name)
    Object.assign(thread, { moves: thread.moves + 1, isWorking: true, haltedBy: undefined })
    if (name === MAIN) isIdle = false
    noticeClockStep($)
    const start = now()
    const opening = Promise.all([$.session.id(), readSettings($)]).catch(() => undefined)
    try {
      const response = yield* next(e)
      if (response.usage) await noteRequest($, name, start, await opening, response)
      return response
    } finally {
      thread.isWorking = false
      syncWithin($, BATCH_S)
    }
  })

  on("turn.complete", ($, e, next) => {
    if (e.agentId) halt($, "finished", e.agentId)
    else {
      isIdle = true
      note($, { kind: "turn_ended" })
    }
    return next(e)
  })

  on("prompt.submit", ($, e, next) => {
    isIdle = false
    personActed ||= PEOPLE.includes(e.origin?.kind)
    return next(e)
  })

  on("session.state", ($, e, next) => {
    personActed ||= isAsking && e.status === "busy"
    isAsking = e.status === "waiting"
    return next(e)
  })

  on("session.measure", { changed: "rateLimits" }, ($, e, next) => {
    rateLimits = e.rateLimits.map(({ kind, percentUsed, resetsAt }) => ({
      kind,
      percent: percentUsed,
      read_at: now(),
      resets_at: Date.parse(resetsAt) / 1000 || null,
    }))
    if (rateLimits.length) syncWithin($, BATCH_S)
    return next(e)
  })

  on("classic.Stop", ($, e, next) => {
    const earlier = new Set(jobs.map((job) => job.id))
    jobs = (e.background_tasks ?? []).map(({ id, type, command }) => ({
      id,
      type,
      command,
      is_old: earlier.has(id),
    }))
    return next(e)
  })

  on("classic.PostModelSwitch", ($, e, next) => {
    if (e.from_model !== e.to_model) halt($, "model_changed")
    return next(e)
  })

  on("config.set", { key: "model" }, ($, e, next) => {
    // The model picker also sets effort, and reports that as a change to the same model.
    halt($, e.value === e.previous ? "setting_changed" : "model_changed")
    return next(e)
  })

  on("session.compact", ($, e, next) => {
    // Idle compaction has no trigger of its own: it is the automatic one between turns.
    if (isIdle && !e.agentId && e.trigger === "auto" && orders.keeps_full_context) {
      return { skip: "warmline is keeping the full context warm" }
    }
    if (e.trigger !== "precompute") halt($, "compacted", e.agentId ?? MAIN)
    return next(e)
  })

  on("session.load", ($, e, next) => {
    halt($, "rewound", MAIN)
    return next(e)
  })

  on("session.end", async ($, e, next) => {
    // A short headless run leaves without ever having started Python.
    if (threads.size && (isInteractive || hasSynced)) {
      halt($, "closed")
      await tickNow($)
    }
    return next(e)
  })

  on("command.run", async ($, e, next) => {
    if (e.command === "warmline") {
      // Answering with text, even display-only, would put the typed line into the conversation.
      for (const line of (await runCommand($, e)).split("\n")) if (line) $.ui.log(line)
      return {}
    }
    if (Object.hasOwn(KEY_CHANGING_COMMANDS, e.command)) halt($, KEY_CHANGING_COMMANDS[e.command])
    return next(e)
  })
}

function now() {
  return Date.now() / 1000
}

function clockSkew() {
  return now() - performance.now() / 1000
}

// Sleep or a forward step only ages a cache. After a backward step its age is unknown.
function noticeClockStep($) {
  const before = skew
  skew = clockSkew()
  if (skew < before - CLOCK_STEP_S) halt($, "clock_jumped")
}

async function readSettings($) {
  const [rows, model] = await Promise.all([$.config.list(), $.session.model()])
  return { ...Object.fromEntries(rows.map((row) => [row.key, row.value])), model }
}

function noticeSettings($, settings) {
  for (const [name, thread] of threads) {
    const keys = thread.settings ? Object.keys(KEYED_SETTINGS) : []
    const changed = keys.find((key) => thread.settings[key] !== settings[key])
    if (changed && !thread.isWorking) halt($, KEYED_SETTINGS[changed], name)
  }
}

async function noteRequest($, name, start, [session, settings], response) {
  const thread = threads.get(name)
  const isMain = name === MAIN
  // A server tool, such as the advisor, makes usage the sum of several passes over the prompt.
  const window = isMain && response.serverToolUses?.length && (await $.session.usage()).context
  const request = {
    kind: "request",
    session,
    thread: name,
    start,
    end: now(),
    usage: response.usage,
    calls_tool: response.toolUses.length > 0,
    has_text: response.answer.trim() !== "",
    by_person: isMain && personActed,
    fast: settings.fast === true,
    last_pass_tokens: window?.tokens,
  }
  note($, request, BATCH_S)
  if (isMain) personActed = false
  thread.settings = settings
  if (thread.haltedBy) halt($, thread.haltedBy, name) // it was built before that change
}

function halt($, reason, only) {
  for (const [name, thread] of threads) {
    if (only && only !== name) continue
    Object.assign(thread, { moves: thread.moves + 1, haltedBy: reason, settings: undefined })
    note($, { kind: "halt", thread: name, reason })
    if (reason === "finished" && !thread.isWorking) threads.delete(name)
  }
}

function note($, event, withinS = isInteractive || hasSynced ? 0 : BATCH_S) {
  events.push({ ...event, number: ++lastEvent })
  if (events.length > MOST_EVENTS) events = events.filter((kept, i) => i || kept.kind === "answer")
  syncWithin($, withinS)
}

function syncWithin($, seconds) {
  if (now() + seconds >= syncAt) return
  syncAt = now() + seconds
  schedule($)
}

// A long timer can fire late, and stands still while a laptop sleeps. So this closes in on the
// due time with ever shorter ones, and reads the wall clock after each.
function schedule($) {
  timer?.cancel()
  const dueAt = Math.min(Math.max(syncAt, retryAt), ...orders.beats.map((beat) => beat.at))
  if (dueAt === Infinity) return
  const waitS = Math.min(Math.max((dueAt - now()) / 50, SHORTEST_WAIT_S), WATCH_S)
  timer = $.clock.after(waitS * 1000, () =>
    now() >= dueAt || Math.abs(now() - tickedAt) >= WATCH_S ? tickNow($) : schedule($),
  )
}

function tickNow($) {
  ticks = ticks.then(() => tick($)).catch(() => giveUpForNow($))
  return ticks
}

async function tick($) {
  tickedAt = now()
  const stamp = await readStamp($)
  const isBeatDue = orders.beats.some((beat) => now() >= beat.at)
  if (isBeatDue || now() >= syncAt) noticeSettings($, await readSettings($))
  noticeClockStep($)
  if (now() >= retryAt && (now() >= syncAt || stamp !== watched)) {
    watched = stamp
    await sync($)
  }
  const due = orders.beats.filter((beat) => now() >= beat.at)
  orders.beats = orders.beats.filter((beat) => !due.includes(beat))
  for (const beat of due) void send($, beat)
  schedule($)
}

async function readStamp($) {
  const stats = await Promise.all(launch.watch.map((path) => $.fs.stat(path).catch(() => ({}))))
  return JSON.stringify(stats)
}

async function sync($) {
  orders.beats = []
  syncAt = Infinity
  const [session, project, account, settings, draft, usage] = await Promise.all([
    $.session.id(),
    $.session.root(),
    $.env.get("CLAUDE_CONFIG_DIR"),
    readSettings($),
    $.prompt.read().catch(() => undefined),
    $.session.usage().catch(() => undefined),
  ])
  const moves = new Map([...threads].map(([name, thread]) => [name, thread.moves]))
  const reported = lastEvent
  const report = {
    owner,
    session,
    project,
    account,
    events,
    jobs,
    sending: [...sending],
    working: [...threads.keys()].filter((name) => threads.get(name).isWorking),
    rate_limits: rateLimits,
    has_draft: Boolean(draft?.text),
    compacts_when_idle: isInteractive && settings.idleCompaction !== false,
    cache: cacheFacts(settings, usage),
  }
  const { exitCode, stdout } = await python($, ["warmline.cli.relay"], JSON.stringify(report))
  if (exitCode !== 0) throw new Error("warmline failed")
  orders = JSON.parse(stdout)
  hasSynced = true
  events = events.filter((event) => event.number > reported)
  for (const beat of orders.beats) beat.moves = moves.get(beat.thread)
  syncAt = Math.min(syncAt, orders.review_at ?? Infinity)
  $.ui.status(orders.line ?? undefined)
  if (isInteractive) for (const notice of orders.notices) $.ui.log(notice)
  warnIfCold($, draft?.text)
}

function warnIfCold($, draft) {
  // Orders know nothing of a request that is under way, or not yet reported.
  const isStale = threads.get(MAIN)?.isWorking || events.some((event) => event.start)
  const warning = !isStale && coldWarning(orders, draft, now())
  if (warning) $.ui.log(warning)
}

// Without Python there are no beats. The notes are kept, for as long as a cache could be warm.
function giveUpForNow($) {
  orders = { beats: [] }
  retryAt = now() + RETRY_S
  const lastRequest = events.findLast((event) => event.start)
  syncAt = !lastRequest || now() - lastRequest.start < 3600 ? retryAt : Infinity
  $.ui.status("not running: see `warmline doctor`")
  schedule($)
}

async function send($, beat) {
  const start = now()
  if (threads.get(beat.thread)?.moves !== beat.moves || start > beat.deadline) {
    return syncWithin($, 0)
  }
  sending.add(beat.id)
  const result = await $.model
    .complete({
      from: beat.thread === MAIN ? {} : { agentId: beat.thread },
      prompt: BEAT_PROMPT,
      maxTokens: 1,
      // The client retries a 429 or 5xx by itself, and a retry after expiry is a full write.
      timeoutMs: Math.ceil((beat.abandon_at - start) * 1000),
    })
    .catch(() => ({ unsent: true }))
  sending.delete(beat.id)
  const { usage, status, unsent } = result
  note($, { kind: "answer", beat_id: beat.id, start, end: now(), usage, status, unsent })
}

async function runCommand($, e) {
  const args = e.args.split(/\s+/).filter(Boolean)
  if (args.length && !SUBCOMMANDS.includes(args[0])) return `Try ${SUBCOMMANDS.join(", ")}.`
  retryAt = 0
  await tickNow($)
  const env = {
    WARMLINE_SESSION: await $.session.id(),
    NO_COLOR: "1",
    COLUMNS: String((e.presentation?.columns ?? 100) - 14),
  }
  try {
    const argv = ["warmline", ...(args.length ? args : ["status"])]
    const { stdout, stderr } = await python($, argv, "", env)
    void tickNow($)
    return (stdout + stderr).trimEnd()
  } catch {
    return "warmline could not be started. Run `warmline install` again in a shell."
  }
}

// -E and -P keep the project's own Python settings and files out of warmline's imports.
function python($, args, stdin, env = {}) {
  return $.process.run([launch.python, "-E", "-P", "-m", ...args], {
    stdin,
    env: { ...env, WARMLINE_HOME: launch.home },
    timeoutMs: 60_000,
  })
}
