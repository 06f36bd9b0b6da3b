// The marketplace's copy of the plugin, which has no Python until `/warmline setup` builds one.
import assert from "node:assert/strict"
import { test } from "node:test"
import { LAUNCH, open } from "./session.js"

const AGREED = { "/data/launch.json": JSON.stringify(LAUNCH) }
const QUESTIONS = [
  { key: "install", text: "Turn it on?", lines: ["It would save $8."], default: true },
  { key: "ttl", text: "Pick the lifetime?", lines: [], default: false },
]

// Each command that matches `failing` fails. The session keeps the answers that Python is given.
async function openShop(failing = /^$/, overrides = {}) {
  const session = await open({ launch: null, ...overrides })
  session.run = async (argv, { stdin }) => {
    if (failing.test(argv.join(" "))) return { exitCode: 1, stdout: "", stderr: "the details" }
    if (argv.includes("warmline.cli.relay")) return session.relay(stdin)
    session.answers = stdin && JSON.parse(stdin).answers
    if (session.answers) Object.assign(session.files, AGREED)
    return { exitCode: 0, stdout: JSON.stringify({ lines: [], questions: QUESTIONS }) }
  }
  return session
}

async function setUp(session) {
  await session.fire("command.run", { command: "warmline", args: "setup" })
  await session.pass(10)
}

const commandsWith = (session, word) =>
  session.commands.filter(({ argv }) => argv.includes(word)).map(({ argv }) => argv.join(" "))

test("nothing runs before the setup, and afterwards the waiting notes are reported", async () => {
  const session = await openShop()
  await session.request()
  await session.endTurn()
  await session.pass(60)
  assert.deepEqual(session.commands, [])
  assert.match(session.logged.join(), /Type \/warmline setup/)

  await setUp(session)
  assert.deepEqual(session.answers, { install: true, ttl: true })
  assert.equal(session.notes("request").length, 1)
})

test("uv installs the plugin's own source, and never from the project's folder", async () => {
  const session = await openShop(/venv\/bin\/python -I -c/)
  await setUp(session)
  assert.equal(commandsWith(session, "venv").length, 1)
  assert.deepEqual(commandsWith(session, "install"), [
    "uv pip install --python /data/venv/bin/python --editable /plugin/1",
  ])
  assert.ok(session.commands.every(({ argv, cwd }) => argv[0] !== "uv" || cwd === "/data"))
})

test("without uv, the first Python that is recent enough makes the environment", async () => {
  const session = await openShop(/^(uv|python3|python3\.15) |pip --version/)
  await setUp(session)
  assert.deepEqual(commandsWith(session, "venv"), ["python3.14 -I -m venv --clear /data/venv"])
  assert.match(commandsWith(session, "install")[0], /^\/data\/venv\/bin\/python .* \/plugin\/1$/)
})

const FAILURES = [
  [/./, "Python 3.11 or later was not found"],
  [/^uv |pip --version|-m venv/, "Install python3-venv", "the details"],
  [/pip install/, "could not be downloaded", "the details"],
]
for (const [failing, cause, log] of FAILURES) {
  test(`a setup that fails says "${cause}", and leaves warmline off`, async () => {
    const session = await openShop(failing)
    await setUp(session)
    assert.match(session.logged.at(-1), RegExp(`^Not set up.*${cause}.*tries again`))
    assert.deepEqual(session.files, log ? { "/data/setup.log": log } : {})
  })
}

for (const [name, answers] of [["No", ["No"]], ["Esc", []], ["Yes and then Esc", ["Yes"]]]) {
  test(`${name} leaves warmline off`, async () => {
    const ask = async () => answers.shift() ?? Promise.reject(new Error("cancelled"))
    const session = await openShop(undefined, { ask })
    await setUp(session)
    assert.equal(session.answers, undefined)
    assert.match(session.logged.at(-1), /^Left off/)
  })
}

test("a question waits for an empty prompt box, and offers its default first", async () => {
  const offered = []
  const ask = async (text, { options }) => offered.push(options) && options[0]
  const session = await openShop(undefined, { ask, draft: "y" })
  await setUp(session)
  assert.deepEqual(offered, [])

  session.draft = ""
  await session.pass(1)
  assert.deepEqual(offered, [["Yes", "No"], ["No", "Yes"]])
  assert.deepEqual(session.answers, { install: true, ttl: false })
})

test("after an update, one session rebuilds the environment without asking", async () => {
  const files = () => ({ ...AGREED, "/data/venv/built-from": "/plugin/0" })
  const first = await openShop(undefined, { files: files() })
  await first.pass(1)
  assert.equal(first.files["/data/venv/built-from"], "/plugin/1")
  assert.deepEqual([commandsWith(first, "install").length, first.logged], [1, []])

  const second = await openShop(undefined, { files: files(), store: first.store })
  await second.request()
  await second.endTurn()
  assert.deepEqual(second.commands, [])
})

test("a working environment is not built again", async () => {
  const files = { ...AGREED, "/data/venv/built-from": "/plugin/1" }
  const session = await openShop(undefined, { files })
  await setUp(session)
  assert.deepEqual(commandsWith(session, "install"), [])
})

test("the setup passes on the last line of Python's own error", async () => {
  const session = await openShop(/warmline.cli.setup/)
  await setUp(session)
  assert.match(session.logged.at(-1), /^Not set up\. the details/)
})

test("a copy that `warmline install` wrote needs no setup", async () => {
  const session = await open()
  await setUp(session)
  assert.deepEqual(session.commands, [])
  assert.match(session.logged.join(), /^Already set up/)
})

test("on Windows the setup says what it needs, and starts nothing", async () => {
  const session = await openShop(/^$/, { env: { OS: "Windows_NT" } })
  await setUp(session)
  assert.match(session.logged.join(), /needs Linux, macOS or WSL/)
  assert.deepEqual(session.commands, [])
})
