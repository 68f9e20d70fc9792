#!lua flags=allow-oom
-- Shows that an owner waits for the object store, or no longer does. It keeps its slot and its limits.
-- Args: fence, detail, reason ("remote" if it waits for a git remote instead).
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  attempt.owner.stalled, attempt.owner.stalled_on = args.detail, args.reason
  attempts.save(attempt)
end)
