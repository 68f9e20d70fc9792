#!lua flags=allow-oom
-- Stores the stamps of calls that are under way. Only people read them, so a stale owner is ignored and not refused.
-- Args: owner (its fence), stamps.
local call = require("call")
local leases = require("leases")
local stamps = require("stamps")

return call.run(function(args)
  local attempt = leases.owned(args.owner)
  if attempt then
    stamps.apply(attempt, { stamps = args.stamps })
  end
end)
