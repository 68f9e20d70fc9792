#!lua flags=no-writes
-- The latest workflow runs that wait for a resume.
-- Args: lifecycle (needs_recovery or planned), limit; for planned ones, session_id (else every session's).
-- Returns {runs, total}; each is {run_id, workflow, session_id, since}.
local call = require("call")
local keys = require("keys")
local runs = require("runs")
local sessions = require("sessions")

local function index_of(args)
  if args.lifecycle == "needs_recovery" then
    return keys.needs_recovery
  end
  local session = args.session_id and (sessions.named(args.session_id) or { sid = "s0" })
  return keys.planned .. (session and session.sid or "all")
end

return call.run(function(args)
  local index = index_of(args)
  local found, rows = {}, redis.call("ZRANGE", index, 0, args.limit - 1, "REV", "WITHSCORES")
  for i = 1, #rows, 2 do
    local run = runs.load(rows[i])
    local session = sessions.load(run.sid)
    if not session.deleted then
      found[#found + 1] = {
        run_id = run.run_id, workflow = run.workflow, session_id = session.id, since = tonumber(rows[i + 1]),
      }
    end
  end
  return { runs = found, total = redis.call("ZCARD", index) }
end)
