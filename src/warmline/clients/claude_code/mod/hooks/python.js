// The way to warmline's own program and files.
import written from "./launch.js"
import { showLine } from "./notices.js"

export const TIMEOUT_S = 60
export const needsSetup = !written
const SETUP_POLL_MS = 5000

let launch = written
let data
let wasBuilt = false

// The marketplace's copy keeps these in its data folder, which the client deletes with the plugin.
export async function setupPaths($) {
  data ??= (await $.process.hookEnv()).CLAUDE_PLUGIN_DATA // asking again would remake the folder
  return {
    data,
    venv: `${data}/venv`,
    python: `${data}/venv/bin/python`,
    builtFrom: `${data}/venv/built-from`,
    launch: `${data}/launch.json`,
  }
}

// Each version of the plugin has a folder of its own, so this is false after an update.
export async function isBuilt($, paths) {
  return (await $.fs.read(paths.builtFrom).catch(() => "")) === $.plugin.root
}

// Whether there is a Python to run. A session that was open before an update keeps using it.
export async function findLaunch($) {
  if (written) return true
  try {
    const paths = await setupPaths($)
    const isAgreed = await $.fs.exists(paths.launch)
    if (launch && !isAgreed) showLine($, undefined)
    wasBuilt ||= isAgreed && (await isBuilt($, paths))
    launch = isAgreed && wasBuilt ? JSON.parse(await $.fs.read(paths.launch)) : undefined
  } catch {
    launch = undefined
  }
  return Boolean(launch)
}

// -E and -P keep the project's own Python settings and files out of warmline's imports.
export function python($, args, stdin, env = {}) {
  return $.process.run([launch.python, "-E", "-P", "-m", ...args], {
    stdin,
    env: { ...env, ...launch.env, WARMLINE_HOME: launch.home },
    timeoutMs: TIMEOUT_S * 1000,
  })
}

// What was last decided about a session, whichever process decided it.
export async function readSnapshot($, session) {
  if (!launch && !(await findLaunch($))) return {}
  try {
    return JSON.parse(await $.fs.read(`${launch.snapshots}/${session ?? (await $.session.id())}`))
  } catch {
    return {} // no request has been reported yet
  }
}

// The stamp changes when a hold, a pause or a setting does. Every report and beat begins with it,
// so before the setup they all wait here, and afterwards the session's notes are still there.
export async function readStamp($) {
  while (!(await findLaunch($))) await $.clock.sleep(SETUP_POLL_MS)
  const stats = await Promise.all(launch.watch.map((path) => $.fs.stat(path).catch(() => ({}))))
  return JSON.stringify(stats)
}

// Python decides. This look at the settings only spares other users its start.
export async function mayChooseTtl($) {
  if (!launch && !(await findLaunch($))) return false
  const files = [launch.settings, launch.admin].filter(Boolean)
  const texts = files.map((path) => $.fs.read(path).catch(() => ""))
  const [variable, ...written] = await Promise.all([$.env.get("WARMLINE_TTL"), ...texts])
  return /auto/i.test(variable ?? "") || /^[^#\n]*ttl.*auto/im.test(written.join("\n"))
}
