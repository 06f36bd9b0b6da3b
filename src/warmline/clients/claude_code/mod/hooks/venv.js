// Builds the private Python environment of a plugin that came from the marketplace.
import { isBuilt } from "./python.js"

export const BUILD_TIMEOUT_S = 300
const PYTHONS = ["python3", "python3.15", "python3.14", "python3.13", "python3.12", "python3.11"]
const IS_RECENT = "import sys; sys.exit(sys.version_info < (3, 11))"
const NO_PYTHON = "Python 3.11 or later was not found. Install it, or uv."
const NO_VENV = "Python could not make an environment. Install python3-venv, or uv."
const NO_UV_PYTHON = "uv could neither find nor download Python 3.11 or later. Install it."
const NO_DOWNLOAD = "The libraries could not be downloaded. Check your connection."

export async function isWorking($, paths) {
  const argv = [paths.python, "-I", "-c", "import warmline.cli.relay"]
  return (await isBuilt($, paths)) && (await run($, paths, argv)).exitCode === 0
}

// Throws an error whose message is one line for the user.
export async function build($, paths) {
  const succeeds = async (...argv) => (await run($, paths, argv)).exitCode === 0
  const step = async (problem, ...argv) => {
    const { exitCode, stdout, stderr } = await run($, paths, argv)
    if (exitCode === 0) return
    await $.fs.write(`${paths.data}/setup.log`, stdout + stderr)
    throw new Error(`${problem} Details: ${paths.data}/setup.log.`)
  }
  // By path, as a package of this name on an index is not ours.
  const source = ["--editable", $.plugin.root]
  if (await succeeds("uv", "--version")) {
    if (!(await succeeds(paths.python, "-I", "-c", IS_RECENT))) {
      await step(NO_UV_PYTHON, "uv", "venv", "--no-project", "--python", ">=3.11", paths.venv)
    }
    await step(NO_DOWNLOAD, "uv", "pip", "install", "--python", paths.python, ...source)
  } else {
    const pip = [paths.python, "-I", "-m", "pip"]
    if (!(await succeeds(...pip, "--version"))) {
      await step(NO_VENV, await findPython($, paths), "-I", "-m", "venv", "--clear", paths.venv)
    }
    await step(NO_DOWNLOAD, ...pip, "install", "--no-input", "--no-user", ...source)
  }
  await $.fs.write(paths.builtFrom, $.plugin.root)
}

async function findPython($, paths) {
  for (const name of PYTHONS) {
    if ((await run($, paths, [name, "-I", "-c", IS_RECENT])).exitCode === 0) return name
  }
  throw new Error(NO_PYTHON)
}

// Not in the session's folder, where a project's own files could choose the Python or the index.
function run($, paths, argv) {
  return $.process
    .run(argv, { cwd: paths.data, env: { UV_VENV_CLEAR: "1" }, timeoutMs: BUILD_TIMEOUT_S * 1000 })
    .catch((error) => ({ exitCode: 1, stdout: "", stderr: String(error) }))
}
