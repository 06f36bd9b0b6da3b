// Gives the session the cache lifetime that warmline chooses. It goes in as a setting of this
// process alone: a variable would be inherited by every `claude` that the session starts.
// When warmline can no longer stand by its choice, the session gets the client's own lifetime back.
import { cacheFacts } from "./notices.js"
import { findLaunch, mayChooseTtl, python, readSnapshot } from "./python.js"
import { MAIN, TTLS_S, facts, now, retryNow, syncWithin, threads, ttlOrders } from "./relay.js"

const POLL_MS = 10
const LONGEST_WAIT_MS = 5000
const FRESH_ORDERS_S = 120

let asked
let dropped
let isSettled = false
let isForOneRequest = false
let isSetByUser = false
let handedBackS // the client's own lifetime, once the session is on it again
let lastModel

// A `promptCacheTtl` of the user's own comes later in the object, and so wins.
export async function withChosenTtl($, settings) {
  isSetByUser = Boolean(settings.promptCacheTtl)
  await (asked ??= ask($, settings).catch(() => undefined))
  isSettled = true
  if (handedBackS) await setVariable($, undefined) // this reading of the settings takes its place
  const ttl = !handedBackS && nameOf(facts.ttlChoice)
  return ttl ? { promptCacheTtl: ttl, ...settings } : settings
}

// A prompt that came with the command is ready before the choice is, and the client does not wait.
// It may not yet have taken in the setting either, so the variable covers that one request.
export async function waitForTtl($) {
  if (isSettled || !(await mayChoose($))) return
  for (let ms = 0; !isSettled && ms < LONGEST_WAIT_MS; ms += POLL_MS) await $.clock.sleep(POLL_MS)
  isSettled = true
  isForOneRequest = Boolean(nameOf(facts.ttlChoice))
  if (isForOneRequest) await setVariable($, nameOf(facts.ttlChoice))
}

// Runs before each request of the main thread. A switch to a longer lifetime cannot read the cache,
// so it waits for a request that has none to read. The client reads its settings again only when
// they change, which leaves the variable as the way to switch.
export async function handBackTtl($, model) {
  if (isExpired() && hasOldOrders() && (await findLaunch($))) {
    syncWithin($, 0)
    await Promise.race([retryNow($), $.clock.sleep(LONGEST_WAIT_MS)])
  }
  const { ownS, keepsFrom } = ttlOrders()
  const isRebuilt = facts.isRebuilt || (lastModel ?? model) !== model
  const isKept = !handedBackS && now() >= (keepsFrom ?? Infinity)
  const isDue = isExpired() ? !isKept : isRebuilt && keepsFrom === null
  if (isDue && ttlInUseS() && ownS && ownS !== ttlInUseS() && !(await hasOwnTtl($))) {
    handedBackS = ownS
    await setVariable($, nameOf({ ttl_s: ownS }))
  }
  lastModel = model
  Object.assign(facts, { touchedAt: now(), isRebuilt: false })
}

// Nothing is watched while a cache is cold. Asking as the person starts to type spares the turn.
export function refreshColdOrders($) {
  if (isExpired() && hasOldOrders()) syncWithin($, 0)
}

function hasOldOrders() {
  return !handedBackS && ttlOrders().ownS !== ttlInUseS() && ttlOrders().ageS > FRESH_ORDERS_S
}

function isExpired() {
  return facts.touchedAt > 0 && now() >= facts.touchedAt + ttlInUseS()
}

function ttlInUseS() {
  return handedBackS ?? facts.ttlChoice?.ttl_s ?? undefined
}

export async function endFirstRequest($) {
  if (isForOneRequest) await setVariable($, undefined)
  isForOneRequest = false
}

// A variable of ours that is there from the start was meant for the process that started this one.
// The order of the first hooks varies, so each of them calls this.
export function dropInheritedTtl($) {
  dropped ??= $.env.get("WARMLINE_SET_TTL").then((isOurs) => isOurs && setVariable($, undefined))
  return dropped
}

// A tool can start between two of these steps. Without our mark, a `claude` that it runs would take
// the variable for the user's own, so the mark is set first and cleared last.
async function setVariable($, ttl) {
  if (ttl) await $.env.set("WARMLINE_SET_TTL", ttl)
  await $.env.set("CLAUDE_CODE_PROMPT_CACHE_TTL", ttl)
  if (!ttl) await $.env.set("WARMLINE_SET_TTL", undefined)
}

// A warm session that is resumed in a running process keeps its TTL, as a switch would lose its
// cache. The client has read its settings by then, so only the variable can do that. A headless run
// needs the variable too, as it sends its request at once.
export async function keepResumedTtl($, session) {
  await dropInheritedTtl($)
  if (!asked && facts.isInteractive) return // the choice that is still to come will keep it
  const [choice] = await Promise.all([choiceInUse($, session), asked])
  if (choice && !asked) isSetByUser = Boolean(await $.settings.read({ key: "promptCacheTtl" }))
  if (!choice) return
  lastModel = undefined
  Object.assign(facts, { touchedAt: choice.expiresAt - choice.ttl_s, isRebuilt: false })
  if (choice.ttl_s === ttlInUseS() || (await hasOwnTtl($))) return
  await setVariable($, nameOf(choice))
  facts.ttlChoice = choice
  handedBackS = undefined
}

async function ask($, settings) {
  if (!(await mayChoose($)) || (await hasOwnTtl($))) return
  const [session, project, model, account] = await Promise.all([
    $.session.id(),
    $.session.root(),
    $.session.model(),
    $.env.get("CLAUDE_CONFIG_DIR"),
  ])
  const cache = cacheFacts({ model, fast: settings.fastMode })
  const report = { owner: "", session, project, account, cache, is_interactive: facts.isInteractive }
  const { stdout } = await python($, ["warmline.cli.ttl"], JSON.stringify(report))
  // A first request that did not wait has a cache on the client's TTL, which a switch would lose.
  if (!(facts.startedEmpty && threads.has(MAIN))) facts.ttlChoice = JSON.parse(stdout) ?? undefined
}

async function mayChoose($) {
  if (!facts.isInteractive && !facts.wasResumed) return false
  return (await mayChooseTtl($)) || Boolean(await choiceInUse($))
}

async function choiceInUse($, session) {
  const { ttl_choice: choice, expires_at: expiresAt } = await readSnapshot($, session)
  return choice?.ttl_s && now() < expiresAt ? { ...choice, expiresAt } : undefined
}

async function hasOwnTtl($) {
  const [isOurs, ttl, ...forced] = await Promise.all([
    $.env.get("WARMLINE_SET_TTL"),
    $.env.get("CLAUDE_CODE_PROMPT_CACHE_TTL"),
    $.env.get("FORCE_PROMPT_CACHING_5M"),
    $.env.get("ENABLE_PROMPT_CACHING_1H"),
  ])
  return isSetByUser || Boolean(ttl && !isOurs) || forced.some(Boolean)
}

function nameOf(choice) {
  return Object.keys(TTLS_S).find((name) => TTLS_S[name] === choice?.ttl_s)
}
