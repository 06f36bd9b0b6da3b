// A session that warmline has put on 5m gets the client's own hour back, but never while it is warm.
import assert from "node:assert/strict"
import { test } from "node:test"
import { LAUNCH, open } from "./session.js"

// Python picks 5m. `keepsFor` is how long after the first request a cold one may keep that.
async function openOn5m(keepsFor) {
  const session = await open({ files: { [LAUNCH.settings]: 'ttl = "auto"' } })
  const began = session.now
  session.keepsFrom = keepsFor === null ? null : began + keepsFor
  session.orders = () => ({ own_ttl_s: 3600, keeps_ttl_from: session.keepsFrom })
  session.run = async (argv, { stdin }) =>
    argv.includes("warmline.cli.ttl") ? { stdout: '{"ttl_s": 300}' } : session.relay(stdin)
  const read = await session.fire("settings.read", {}, async () => ({ value: {} }))
  assert.equal(read.value.promptCacheTtl, "5m")
  await turn(session)
  return session
}

// Returns the lifetime that the request was sent with.
async function turn(session, step = {}) {
  let ttl
  await session.request({ ...step, during: () => (ttl = session.env.CLAUDE_CODE_PROMPT_CACHE_TTL) })
  await session.endTurn()
  return ttl ?? "5m"
}

test("once beats cannot go, a warm request keeps 5m and the first cold one gets 1h", async () => {
  const session = await openOn5m(null)
  await session.pass(200)
  assert.equal(await turn(session), "5m")
  await session.pass(400)
  assert.equal(await turn(session), "1h")
})

test("a sleep that breaks the promised hour hands the lifetime back, and a night does not", async () => {
  for (const [sleepS, ttl] of [[1200, "1h"], [30_000, "5m"]]) {
    const session = await openOn5m(3600)
    session.stepClock(sleepS)
    assert.equal(await turn(session), ttl)
  }
})

test("a pause that was ordered while the cache was cold counts at the next request", async () => {
  const session = await openOn5m(3600)
  await session.pass(5000)
  session.keepsFrom = null
  assert.equal(await turn(session), "1h")
})

test("without Python the lifetime is handed back all the same", async () => {
  const session = await openOn5m(3600)
  session.run = async () => ({ exitCode: 1 })
  await session.pass(5000)
  assert.equal(await turn(session), "1h")
})

test("a change of model is a cold request too", async () => {
  for (const [keepsFor, ttl] of [[null, "1h"], [3600, "5m"]]) {
    assert.equal(await turn(await openOn5m(keepsFor), { model: "claude-sonnet-5-6" }), ttl)
  }
})

test("a lifetime that the user sets later outranks the one that was handed back", async () => {
  const session = await openOn5m(null)
  await session.pass(400)
  await turn(session)
  const own = async () => ({ value: { promptCacheTtl: "5m" } })
  assert.equal((await session.fire("settings.read", {}, own)).value.promptCacheTtl, "5m")
  await session.pass(4000)
  assert.equal(await turn(session), "5m")
})

test("a tool that starts at any moment never inherits the lifetime without warmline's mark", async () => {
  const session = await openOn5m(null)
  const inherited = []
  session.$.env.set = async (name, value) => {
    session.env[name] = value
    inherited.push([session.env.CLAUDE_CODE_PROMPT_CACHE_TTL, session.env.WARMLINE_SET_TTL])
  }
  await session.pass(400)
  await turn(session)
  await session.fire("settings.read", {}, async () => ({ value: {} }))
  assert.deepEqual(inherited.filter(([ttl]) => ttl), [["1h", "1h"]])
  assert.deepEqual(inherited.at(-1), [undefined, undefined])
})
