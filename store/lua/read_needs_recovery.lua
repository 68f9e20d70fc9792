#!lua flags=no-writes
-- The latest workflow runs that need recovery. Returns {runs, total}; each is {run_id, workflow, session_id, since}.
local call = require("call")
local keys = require("keys")
local runs = require("runs")
local sessions = require("sessions")

local PAGE = 20

return call.run(function()
  local found, rows = {}, redis.call("ZRANGE", keys.needs_recovery, 0, PAGE - 1, "REV", "WITHSCORES")
  for i = 1, #rows, 2 do
    local run = runs.load(rows[i])
    local session = sessions.load(run.sid)
    if not session.deleted then
      found[#found + 1] = {
        run_id = run.run_id, workflow = run.workflow, session_id = session.id, since = tonumber(rows[i + 1]),
      }
    end
  end
  return { runs = found, total = redis.call("ZCARD", keys.needs_recovery) }
end)
