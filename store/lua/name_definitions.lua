#!lua flags=no-writes
-- Says whose keys these are. Args: suffixes, each an attempt, a run, <sid>/<execution> or <sid>/<agent>.
-- Returns the name of each one's definition, or false.
local attempts = require("attempts")
local call = require("call")
local executions = require("executions")
local runs = require("runs")
local sessions = require("sessions")

local function attempt_of(suffix)
  local sid, rest = suffix:match("^(s%d+)/(.+)$")
  if not sid then
    return attempts.load(suffix)
  end
  local execution, session = executions.load(suffix), sessions.load(sid)
  return execution and attempts.load(execution.attempt_id) or session and attempts.of_agent(session, rest)
end

return call.run(function(args)
  local names = {}
  for i, suffix in ipairs(args.suffixes) do
    local attempt = attempt_of(suffix)
    local run = not attempt and runs.load(suffix)
    names[i] = attempt and attempt.subagent_name or run and run.workflow or false
  end
  return names
end)
