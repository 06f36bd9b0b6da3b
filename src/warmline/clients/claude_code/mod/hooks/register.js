// Tells warmline what the session does. No policy lives in this plugin: hooks only take notes,
// and Python runs from a timer, off the turn's path.
import { runCommand } from "./command.js"
import {
  BATCH_S,
  MAIN,
  facts,
  halt,
  keepsFullContext,
  note,
  noteRateLimits,
  noteRequest,
  noticeClockStep,
  noticeRenewal,
  now,
  park,
  readSettings,
  syncWithin,
  threads,
  tickNow,
  warnIfCold,
} from "./relay.js"
import { noteResume, withLine } from "./notices.js"
import {
  noteSkill,
  noteStep,
  noticeCommandAnswer,
  noticeSkillEnd,
  runClientCommand,
} from "./overrides.js"
import { findLaunch } from "./python.js"
import { OFFER, offerOrUpdate, startSetup } from "./setup.js"
import {
  dropInheritedTtl,
  endFirstRequest,
  handBackTtl,
  keepResumedTtl,
  refreshColdOrders,
  waitForTtl,
  withChosenTtl,
} from "./ttl.js"

const PEOPLE = ["composer", "bridge", "sdk", "slack-ping"]

let isIdle = false
let isAsking = false

export function register(on) {
  on("session.start", async ($, e, next) => {
    facts.isInteractive = e.isInteractive
    await dropInheritedTtl($)
    await $.command.register({
      name: "warmline",
      description: "Show, hold, pause or resume the warming of this session's cache",
      argumentHint: "[status | log | hold 3h | compact | pause | resume | help]",
      immediate: true,
    })
    offerOrUpdate($, e.isInteractive)
    syncIfResumed($)
    return next(e)
  })

  on("classic.SessionStart", async ($, e, next) => {
    syncIfResumed($) // a warning about that conversation does not hold for this one
    facts.wasResumed = noteResume(e, now())
    facts.isNewConversation = e.source === "startup" || e.source === "clear"
    facts.startedEmpty = facts.isNewConversation
    if (facts.hasSynced) syncWithin($, 0) // the line under the prompt is about the one before
    if (e.source === "resume") await keepResumedTtl($, e.session_id)
    syncIfResumed($)
    return next(e)
  })

  // The client reads its settings through this once the plugins have loaded, and on each change.
  on("settings.read", async ($, e, next) => {
    const read = await next(e)
    return e.source || !read.value ? read : { ...read, value: await withChosenTtl($, read.value) }
  })

  // Only the first key into an empty box is heard, so typing is as quick as ever.
  on("prompt.edit", { text: "" }, ($, e, next) => {
    warnIfCold($, e.inputText)
    refreshColdOrders($)
    return next(e)
  })

  on("ui.render", { component: "PromptHint" }, async ($, e, next) => withLine($, e, await next(e)))

  on("prompt.change", ($, e, next) => {
    warnIfCold($, e.text)
    return next(e)
  })

  on("turn.step", async function* ($, e, next) {
    const name = e.agentId ?? MAIN
    noticeClockStep($)
    if (name === MAIN) await handBackTtl($, e.model)
    const thread = threads.get(name) ?? threads.set(name, { moves: 0 }).get(name)
    const moves = ++thread.moves
    Object.assign(thread, { isWorking: true, isParked: false })
    if (name === MAIN) {
      isIdle = false
      noteStep(e)
    }
    const start = now()
    const opening = Promise.all([$.session.id(), readSettings($)]).catch(() => undefined)
    try {
      const response = yield* next(e)
      await endFirstRequest($)
      // Beats repeat the last request that ran to its end, so only such a one lifts a halt.
      if (response.stopReason && thread.moves === moves) thread.haltedBy = undefined
      if (response.usage) await noteRequest($, name, e, start, await opening, response)
      return response
    } finally {
      thread.isWorking = false
      syncWithin($, BATCH_S)
    }
  })

  on("turn.complete", ($, e, next) => {
    if (e.agentId) park($, e.agentId)
    else {
      isIdle = true
      noticeSkillEnd($)
      note($, { kind: "turn_ended" })
    }
    return next(e)
  })

  on("skill.prompt", ($, e, next) => {
    noteSkill(e)
    return next(e)
  })

  on("session.append", { door: "command" }, ($, e, next) => {
    noticeCommandAnswer($, e.message)
    return next(e)
  })

  // The client's side requests end as subagents with no type.
  on("classic.SubagentStop", { agent_type: "" }, async ($, e, next) => {
    await noticeRenewal($)
    return next(e)
  })

  on("prompt.submit", async ($, e, next) => {
    await waitForTtl($)
    isIdle = false
    facts.personActed ||= PEOPLE.includes(e.origin?.kind)
    return next(e)
  })

  on("session.state", ($, e, next) => {
    facts.personActed ||= isAsking && e.status === "busy"
    isAsking = e.status === "waiting"
    return next(e)
  })

  on("session.measure", { changed: "rateLimits" }, ($, e, next) => {
    noteRateLimits(e.rateLimits)
    if (facts.rateLimits.length) syncWithin($, BATCH_S)
    return next(e)
  })

  on("classic.Stop", ($, e, next) => {
    const earlier = new Set(facts.jobs.map((job) => job.id))
    facts.jobs = (e.background_tasks ?? []).map(({ id, type, command }) => ({
      id,
      type,
      command,
      is_old: earlier.has(id),
    }))
    return next(e)
  })

  on("classic.PostModelSwitch", ($, e, next) => {
    if (e.from_model !== e.to_model) halt($, "model_changed")
    syncIfResumed($)
    return next(e)
  })

  on("config.set", { key: "model" }, ($, e, next) => {
    // The model picker also sets effort, and reports that as a change to the same model.
    halt($, e.value === e.previous ? "setting_changed" : "model_changed")
    return next(e)
  })

  on("session.compact", async ($, e, next) => {
    // Idle compaction has no trigger of its own: it is the automatic one between turns.
    const isIdleCompaction = isIdle && !e.agentId && e.trigger === "auto"
    if (isIdleCompaction && keepsFullContext() && (await findLaunch($))) {
      note($, { kind: "compaction_declined" })
      return { skip: "warmline is keeping the full context warm" }
    }
    const name = e.agentId ?? MAIN
    const thread = threads.get(name)
    if (!thread || e.trigger === "precompute") return next(e)
    const wasWorking = thread.isWorking
    Object.assign(thread, { moves: thread.moves + 1, isWorking: true })
    try {
      const result = await next(e)
      if (!result.skip) halt($, "compacted", name)
      return result
    } finally {
      thread.isWorking = wasWorking
      syncWithin($, 0)
    }
  })

  on("session.load", ($, e, next) => {
    halt($, "rewound", MAIN)
    return next(e)
  })

  on("session.end", async ($, e, next) => {
    // A short headless run leaves without ever having started Python.
    if (threads.size && (facts.isInteractive || facts.hasSynced)) {
      halt($, "closed")
      // After /clear the process goes on, and so can wait.
      if (e.reason !== "clear" && (await findLaunch($))) await tickNow($)
    }
    return next(e)
  })

  on("command.run", async ($, e, next) => {
    if (e.command === "warmline") {
      const text = await answer($, e)
      if (!facts.isInteractive) return { text, isTextDisplayOnly: true }
      // Answering with text, even display-only, would put the typed line into the conversation.
      for (const line of text.split("\n")) if (line) $.ui.log(line)
      return {}
    }
    return runClientCommand($, e, next)
  })
}

async function answer($, e) {
  if (e.args.trim() === "setup") return startSetup($)
  return (await findLaunch($)) ? runCommand($, e) : OFFER
}

// Before its first request a resumed session has no thread to report, but a cold send to price.
function syncIfResumed($) {
  if (facts.isInteractive && facts.wasResumed) syncWithin($, 0)
}
