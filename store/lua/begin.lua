#!lua flags=allow-oom
-- Confirms that a dequeued attempt's function is about to run.
-- Args: fence.
local call = require("call")
local leases = require("leases")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  if not attempt.owner.began then
    leases.begin(attempt)
  end
end)
