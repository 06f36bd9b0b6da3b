// `/warmline setup`, for a plugin that came from the marketplace, and its upkeep after an update.
import { TIMEOUT_S, needsSetup, setupPaths } from "./python.js"
import { BATCH_S, now } from "./relay.js"
import { BUILD_TIMEOUT_S, build, isWorking } from "./venv.js"

export const OFFER = "Type /warmline setup to keep your cache warm. Nothing is sent until you agree."
const DECLINED = "Left off, so nothing is sent. /warmline setup asks again."
const NEEDS_POSIX = "The setup needs Linux, macOS or WSL. On Windows, warmline's reports work."
const DRAFT_POLL_MS = 500

let isBusy = false

// A short headless run is over before this starts anything.
export function offerOrUpdate($, isInteractive) {
  if (!needsSetup) return
  $.clock.after(isInteractive ? 0 : BATCH_S * 1000, async () => {
    const paths = await setupPaths($)
    if (await $.fs.exists(paths.launch)) await alone($, "Off for now.", () => update($, paths))
    else if (isInteractive && !(await $.fs.exists(paths.builtFrom))) $.ui.log(OFFER)
  })
}

// The work goes on after the command has answered, so the session stays free.
export async function startSetup($) {
  if (!needsSetup) return "Already set up. `warmline install` in a shell asks again."
  if (!(await $.session.surfaces()).length) return "The setup asks you first, so run it without -p."
  if ((await $.env.get("OS")) === "Windows_NT") return NEEDS_POSIX
  if (isBusy) return "The setup is under way."
  $.clock.after(0, () => alone($, "Not set up.", () => setUp($)))
  return "Preparing a private Python environment. It can take a minute."
}

async function alone($, outcome, work) {
  if (isBusy) return
  isBusy = true
  try {
    await work()
  } catch (error) {
    $.ui.log(`${outcome} ${error.message} /warmline setup tries again.`)
  } finally {
    isBusy = false
  }
}

// Sessions that start together must not install into one environment at once.
async function update($, paths) {
  if (await isWorking($, paths)) return
  const { value, version } = await $.store.get("updating", { isVersioned: true })
  if (value?.root === $.plugin.root && now() - value.since < BUILD_TIMEOUT_S) return
  const claim = { root: $.plugin.root, since: now() }
  if ((await $.store.set("updating", claim, { ifVersion: version })).isSet) await build($, paths)
}

async function setUp($) {
  const paths = await setupPaths($)
  if (!(await isWorking($, paths))) await build($, paths)
  const answers = {}
  for (const question of await converse($, paths)) {
    for (const line of question.lines) $.ui.log(line)
    // A key that was meant for the prompt box must not answer the question.
    while ((await $.prompt.read().catch(() => undefined))?.text) await $.clock.sleep(DRAFT_POLL_MS)
    const options = question.default ? ["Yes", "No"] : ["No", "Yes"]
    const answer = await $.ui.ask(question.text, { options, header: "warmline" }).catch(() => "")
    answers[question.key] = /^y(es)?$/i.test(answer.trim())
    if (!answer || !answers.install) {
      return $.ui.log((await $.fs.exists(paths.launch)) ? "Nothing was changed." : DECLINED)
    }
  }
  await converse($, paths, answers)
}

// Shows what Python has to say, and returns its questions.
async function converse($, paths, answers) {
  const { version } = await $.session.version()
  const { exitCode, stdout, stderr } = await $.process.run(
    [paths.python, "-E", "-P", "-m", "warmline.cli.setup"],
    { stdin: JSON.stringify({ version, answers }), timeoutMs: 5 * TIMEOUT_S * 1000 },
  )
  if (exitCode !== 0) throw new Error(stderr.trim().split("\n").at(-1))
  const { lines, questions } = JSON.parse(stdout)
  for (const line of lines) $.ui.log(line)
  return questions
}
