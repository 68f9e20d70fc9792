#!lua flags=allow-oom
-- Gives attempts to other workers, at no cost in recoveries. One with a cancel mark ends as cancelled.
-- Args: fences. Those that are stale are skipped.
local call = require("call")
local leases = require("leases")
local recovery = require("recovery")

return call.run(function(args)
  for _, fence in ipairs(args.fences) do
    local attempt = leases.owned(fence)
    if attempt then
      recovery.reclaim(attempt, "handed_over")
    end
  end
end)
