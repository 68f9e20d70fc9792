#!lua flags=allow-oom
-- Shows that an owner waits for the object store, or no longer does. It keeps its slot and its limits.
-- Args: fence, detail.
local attempts = require("attempts")
local call = require("call")
local leases = require("leases")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  attempt.owner.stalled = args.detail
  attempts.save(attempt)
end)
