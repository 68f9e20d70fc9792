#!lua flags=allow-oom
-- Adds `diverged` to the timeline, once for each owner.
-- Args: fence.
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  if not attempt.owner.has_diverged then
    attempt.owner.has_diverged = true
    attempts.note(attempt, "diverged")
  end
end)
