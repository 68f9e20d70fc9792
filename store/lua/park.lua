#!lua flags=allow-oom
-- Marks an attempt as waiting and frees its concurrency limits. It keeps its lease.
-- Args: fence, reason.
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")
local room = require("room")
local statuses = require("statuses")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  leases.rest(attempt)
  attempt.waiting_for, attempt.waiting_detail = room.stored(args.reason)
  if attempt.execution_status == "running" then
    attempt.execution_status = "waiting"
    statuses.index(attempt)
    attempts.note(attempt, "waiting")
  end
  attempts.save(attempt)
end)
