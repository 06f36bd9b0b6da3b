// Holds the notes until Python has them, keeps the timers, and sends the beats that it orders.
import { cacheFacts, coldWarning, showLine } from "./notices.js"
import { TIMEOUT_S, python, readSnapshot, readStamp } from "./python.js"

export const MAIN = "main"
const BEAT_PROMPT = "warmline keep-warm: this request only renews the prompt cache. Reply: ok"
// Settings in the cache key. Some change by a shortcut that raises no event, so they are compared.
const KEYED_SETTINGS = {
  model: "model_changed",
  thinking: "setting_changed",
  fast: "setting_changed",
  apiKey: "account_changed",
}
export const BATCH_S = 15 // a busy turn starts Python no more often than this
const WATCH_S = 5
const SHORTEST_WAIT_S = 0.025
const IN_FLIGHT_WATCH_S = 0.1
const RETRY_S = 60
const CLOCK_STEP_S = 2
const SLEEP_S = 240 // a timer that is this late could have lost the shortest cache
const LAST_ROWS = 50 // enough to reach back past a reply and the client's own notes
const MOST_EVENTS = 2000
export const TTLS_S = { "5m": 300, "1h": 3600 }

export const facts = {
  isInteractive: false,
  hasSynced: false,
  personActed: false,
  isNewConversation: false,
  startedEmpty: false,
  wasResumed: false,
  isLoggingIn: false,
  hasSlept: false,
  isCompactionAsked: false,
  isCompactionOff: false,
  isCompactionRefused: false,
  ttlChoice: undefined,
  touchedAt: 0, // the latest moment at which the main thread's cache may have been renewed
  isRebuilt: false, // the next request has little use for that cache, as after a compaction
  rateLimits: [],
  jobs: [],
}
const owner = crypto.randomUUID()
export const threads = new Map() // name -> { settings, moves, isWorking, isParked, … }
const sending = new Set()
let events = []
let lastEvent = 0
let orders = { beats: [] }
let ordersAt = 0
let ownTtlS // it outlives the orders, since a session is handed back when Python is gone too
let syncAt = Infinity
let retryAt = 0
let tickedAt = 0
let awakeAt = Infinity // when the last timer was set, if one was
let timer
let ticks = Promise.resolve()
let watched
let seenVerdict
let hadDraft = false
let renewedAt = Infinity // nothing is renewed before the first request
let costUsd = 0
let lastSettings = {}
let skew = clockSkew()

export function now() {
  return Date.now() / 1000
}

function clockSkew() {
  return now() - performance.now() / 1000
}

// Sleep or a forward step only ages a cache. After a backward step its age is unknown.
export function noticeClockStep($) {
  const before = skew
  skew = clockSkew()
  if (skew < before - CLOCK_STEP_S) halt($, "clock_jumped")
}

export async function readSettings($) {
  try {
    const [rows, model] = await Promise.all([$.config.list(), $.session.model()])
    lastSettings = { ...Object.fromEntries(rows.map((row) => [row.key, row.value])), model }
  } catch {
    // The client refuses while the session ends, when the last notes are still to be handed in.
  }
  return lastSettings
}

function noticeSettings($, settings) {
  for (const [name, thread] of threads) {
    const keys = thread.settings ? Object.keys(KEYED_SETTINGS) : []
    const changed = keys.find((key) => thread.settings[key] !== settings[key])
    if (changed && !thread.isWorking) halt($, KEYED_SETTINGS[changed], name)
  }
}

// The client's own cache clock moves when a recap, a suggestion or a side question reads the
// prefix. A beat does not move it. No event tells of every such read, so the clock is compared.
export async function noticeRenewal($) {
  const { promptCache, cost } = await $.session.usage().catch(() => ({}))
  const at = promptCache?.expiresAt / 1000 - TTLS_S[promptCache?.ttl]
  const addedUsd = (cost?.usd ?? 0) - costUsd
  costUsd += addedUsd
  if (!(at > renewedAt) || threads.get(MAIN)?.isWorking) return
  renewedAt = at
  facts.touchedAt = Math.max(facts.touchedAt, at)
  note($, { kind: "renewed", at, cost_usd: addedUsd })
}

// A subagent whose turn is over has finished, unless it waits on background work of its own.
export function park($, name) {
  if (!threads.has(name)) return
  threads.get(name).isParked = true
  syncWithin($, facts.isInteractive || facts.hasSynced ? 0 : BATCH_S)
}

async function noticeFinished($) {
  const parked = threadsThat("isParked")
  const agents = parked.length ? await $.agent.list().catch(() => []) : []
  for (const name of parked) {
    const status = agents.find((agent) => agent.id === name)?.status
    if (status !== "waiting" && status !== "running") halt($, "finished", name)
  }
}

function threadsThat(flag) {
  return [...threads.keys()].filter((name) => threads.get(name)[flag])
}

export async function noteRequest($, name, step, start, [session, settings], response) {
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
    follows_tool: Boolean(thread.calledTool),
    has_text: Boolean(response.stopReason && response.answer.trim()),
    by_person: isMain && facts.personActed,
    is_opening: isMain ? facts.isNewConversation : !thread.hasRequested,
    fast: settings.fast === true,
    effort: step.effort,
    last_pass_tokens: window?.tokens,
  }
  note($, request, BATCH_S)
  Object.assign(thread, { hasRequested: true, calledTool: request.calls_tool })
  if (isMain) {
    facts.personActed = facts.isNewConversation = facts.isCompactionAsked = false
    request.has_slept = facts.hasSlept
    facts.hasSlept = facts.isCompactionRefused = false
    renewedAt = request.end
    orders.keeps_ttl_from = undefined // that was about the pause before
  }
  if (response.stopReason) thread.settings = settings
  if (thread.haltedBy) halt($, thread.haltedBy, name)
}

export function noteRateLimits(windows = []) {
  facts.rateLimits = windows.map(({ kind, percentUsed, resetsAt }) => ({
    kind,
    percent: percentUsed,
    read_at: now(),
    resets_at: Date.parse(resetsAt) / 1000 || null,
  }))
}

export function halt($, reason, only) {
  for (const [name, thread] of threads) {
    if (only && only !== name) continue
    Object.assign(thread, { moves: thread.moves + 1, haltedBy: reason, settings: undefined })
    note($, { kind: "halt", thread: name, reason })
    facts.isRebuilt ||= name === MAIN && ["closed", "compacted"].includes(reason)
    if (reason === "finished" && !thread.isWorking) threads.delete(name)
  }
}

export function note($, event, withinS = facts.isInteractive || facts.hasSynced ? 0 : BATCH_S) {
  events.push({ ...event, number: ++lastEvent })
  if (events.length > MOST_EVENTS) {
    // An answer is money that was spent, so the oldest note of another kind goes first.
    events.splice(Math.max(events.findIndex((kept) => kept.kind !== "answer"), 0), 1)
  }
  syncWithin($, withinS)
}

export function syncWithin($, seconds) {
  if (now() + seconds >= syncAt) return
  syncAt = now() + seconds
  schedule($)
}

// A long timer can fire late, and stands still while a laptop sleeps. So this closes in on the
// due time with ever shorter ones, and reads the wall clock after each.
function schedule($) {
  timer?.cancel()
  const dueAt = Math.min(Math.max(syncAt, retryAt), ...orders.beats.map((beat) => beat.at))
  noticeSleep()
  awakeAt = dueAt === Infinity ? Infinity : now()
  if (dueAt === Infinity) return
  const waitS = Math.min(Math.max((dueAt - now()) / 50, SHORTEST_WAIT_S), WATCH_S)
  timer = $.clock.after(waitS * 1000, () => {
    noticeSleep()
    return now() >= dueAt || Math.abs(now() - tickedAt) >= WATCH_S ? tickNow($) : schedule($)
  })
}

// Sleep can also begin during a tick, or end with an event that cancels the late timer.
function noticeSleep() {
  facts.hasSlept ||= now() - awakeAt > SLEEP_S
}

export function tickNow($) {
  ticks = ticks.then(() => tick($)).catch((error) => recover($, error))
  return ticks
}

export function retryNow($) {
  retryAt = 0
  return tickNow($)
}

async function tick($) {
  tickedAt = now()
  const [stamp, { verdict }] = await Promise.all([readStamp($), readSnapshot($), noticeRenewal($)])
  // Another session's request or beat can change this one's decision.
  if (verdict && orders.verdict && verdict !== seenVerdict && verdict !== orders.verdict) syncAt = 0
  seenVerdict = verdict
  if (await hasDraftChanged($)) syncAt = 0
  const isBeatDue = orders.beats.some((beat) => now() >= beat.at)
  if (isBeatDue || now() >= syncAt) {
    noticeSettings($, await readSettings($))
    await noticeFinished($)
  }
  noticeClockStep($)
  if (now() >= retryAt && (now() >= syncAt || (stamp !== watched && (facts.isInteractive || facts.hasSynced)))) {
    watched = stamp
    await sync($)
  }
  const due = orders.beats.filter((beat) => now() >= beat.at)
  orders.beats = orders.beats.filter((beat) => !due.includes(beat))
  for (const beat of due) void send($, beat)
  schedule($)
}

// A draft puts a compaction off, so the plan changes when one is begun or deleted.
async function hasDraftChanged($) {
  if (!(orders.plans_compaction || hadDraft) || threads.get(MAIN)?.isWorking) return false
  return hadDraft !== Boolean((await $.prompt.read().catch(() => undefined))?.text)
}

async function sync($) {
  orders.beats = []
  orders.cold_warning = undefined
  syncAt = Infinity
  const [session, project, account, noAdaptive, compaction, settings, draft, usage] = await Promise.all([
    $.session.id(),
    $.session.root(),
    $.env.get("CLAUDE_CONFIG_DIR"),
    $.env.get("CLAUDE_CODE_DISABLE_ADAPTIVE_THINKING"),
    Promise.all([
      $.env.get("CLAUDE_CODE_IDLE_COMPACT_MIN_TOKENS"),
      $.env.get("DISABLE_AUTO_COMPACT"),
      $.env.get("DISABLE_COMPACT"),
    ]),
    readSettings($),
    $.prompt.read().catch(() => undefined),
    $.session.usage().catch(() => undefined),
  ])
  const moves = new Map([...threads].map(([name, thread]) => [name, thread.moves]))
  const reported = lastEvent
  // The client first announces them when a turn ends, and only they show a subscription.
  if (!facts.rateLimits.length) noteRateLimits(usage?.rateLimits)
  const [leastTokens, ...bans] = compaction
  const isBanned = bans.some(isOn) || [settings.idleCompaction, settings.autoCompact].includes(false)
  hadDraft = Boolean(draft?.text)
  const report = {
    owner,
    session,
    project,
    account,
    events,
    jobs: facts.jobs,
    sending: [...sending],
    working: threadsThat("isWorking"),
    parked: threadsThat("isParked"),
    rate_limits: facts.rateLimits,
    has_draft: hadDraft,
    compacts_when_idle: facts.isInteractive && !isBanned,
    idle_compaction_tokens: /^\d{1,9}$/.test(leastTokens ?? "") ? Number(leastTokens) : undefined,
    is_compaction_off: facts.isCompactionOff,
    is_interactive: facts.isInteractive,
    is_compaction_asked: facts.isCompactionAsked,
    is_compaction_refused: facts.isCompactionRefused,
    ttl_choice: facts.ttlChoice,
    is_logging_in: facts.isLoggingIn,
    thinking: settings.thinking !== false,
    is_adaptive_thinking_off: isOn(noAdaptive),
    cache: cacheFacts(settings, usage),
  }
  const { exitCode, stdout } = await python($, ["warmline.cli.relay"], JSON.stringify(report))
  if (exitCode !== 0) throw new Error("warmline failed")
  orders = JSON.parse(stdout)
  facts.hasSynced = true
  ordersAt = now()
  ownTtlS = orders.own_ttl_s
  events = events.filter((event) => event.number > reported)
  for (const beat of orders.beats) beat.moves = moves.get(beat.thread)
  syncAt = Math.min(syncAt, orders.review_at ?? Infinity)
  showLine($, orders.line ?? undefined, orders.is_line_a_warning)
  if (facts.isInteractive) for (const notice of orders.notices) $.ui.log(notice)
  warnIfCold($, draft?.text)
}

function isOn(variable) {
  return /^\s*(1|true|yes|on)\s*$/i.test(variable ?? "")
}

export function ttlOrders() {
  return { ownS: ownTtlS, keepsFrom: orders.keeps_ttl_from, ageS: now() - ordersAt }
}

export function plansCompaction() {
  return orders.plans_compaction
}

export function keepsFullContext() {
  return orders.keeps_full_context
}

export function warnIfCold($, draft) {
  // Orders know nothing of what is under way or not yet reported. The next sync looks again.
  const isStale = threads.get(MAIN)?.isWorking || events.length > 0 || now() >= syncAt
  const warning = !isStale && coldWarning(orders, draft, now())
  if (warning) $.ui.log(warning)
}

// The client aborts a process that a hook has waited too long for. Python is not broken then.
function recover($, error) {
  const wasCutShort = /\baborted\b/.test(String(error)) && now() - tickedAt < TIMEOUT_S - 1
  return wasCutShort ? syncWithin($, 1) : giveUpForNow($)
}

// Without Python there are no beats. The notes are kept, for as long as a cache could be warm.
function giveUpForNow($) {
  orders = { beats: [] }
  retryAt = now() + RETRY_S
  const lastRequest = events.findLast((event) => event.start)
  syncAt = !lastRequest || now() - lastRequest.start < 3600 ? retryAt : Infinity
  showLine($, "not running: see `warmline doctor`", true)
  schedule($)
}

async function send($, beat) {
  const start = now()
  if (threads.get(beat.thread)?.moves !== beat.moves || start > beat.deadline) {
    return syncWithin($, 0)
  }
  sending.add(beat.id)
  const result = await (beat.is_compaction ? compact($) : renew($, beat))
  sending.delete(beat.id)
  // After a refusal there is still time for a beat, and the compaction is tried again after that.
  if (beat.thread === MAIN) facts.isCompactionRefused = !result
  if (!result) return syncWithin($, 0)
  if (beat.thread === MAIN && !result.status && !result.unsent) {
    facts.touchedAt = Math.max(facts.touchedAt, start)
  }
  const answer = { kind: "answer", beat_id: beat.id, start, end: now(), ...result }
  note($, answer, answerWaitS(result.usage))
}

// No beat leaves while Python runs, which on a busy machine can outlast a beat's slack. A hit
// cannot call another beat off, so its note waits for those that are about to leave.
function answerWaitS(usage) {
  const isHit = usage?.cache_read_input_tokens > usage?.cache_creation_input_tokens
  return isHit ? Math.max(0, ...orders.beats.map((beat) => beat.deadline - now())) : 0
}

// The client refuses in a turn or a dialog. Its hooks do not tell a plugin of its own compaction.
async function compact($) {
  const before = renewedAt
  renewedAt = Infinity // it moves the client's cache clock, but is not the client's own renewal
  const { skip, usage } = await $.session.compact().catch(() => ({ skip: "refused" }))
  if (!skip) halt($, "compacted", MAIN)
  else if (renewedAt === Infinity) renewedAt = before
  return skip ? undefined : { usage, unsent: !usage }
}

async function renew($, beat) {
  // The client retries a 429 or 5xx by itself, and a retry after expiry is a full write. A plain
  // timeout would stand still while a laptop sleeps, so the wall clock is watched.
  const abandon = new AbortController()
  const watch = $.clock.every(IN_FLIGHT_WATCH_S * 1000, () => {
    if (now() >= beat.abandon_at) abandon.abort()
  })
  const from = beat.thread === MAIN ? {} : { agentId: beat.thread }
  const cap = beat.is_uncapped ? {} : { maxTokens: 1 }
  const complete = (from) =>
    $.model
      .complete({ from, prompt: BEAT_PROMPT, ...cap }, { signal: abandon.signal })
      .catch(() => ({ unsent: true }))
  const upTo = (beat.is_double || beat.stops_short) && (await lastToolResult($))
  const [{ usage, status, unsent }, second] = await Promise.all([
    complete(upTo && beat.stops_short ? { upTo } : from),
    upTo && beat.is_double && complete({ upTo }),
  ])
  watch.cancel()
  return { usage, status, unsent, second_usage: second?.usage }
}

async function lastToolResult($) {
  const rows = await $.session.messages({ last: LAST_ROWS }).catch(() => [])
  return rows.findLast((row) => row.toolResults?.length)?.uuid
}
