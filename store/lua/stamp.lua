#!lua flags=allow-oom
-- Stores the stamps that ride on the fence, and does nothing else.
-- Args: fence.
local call = require("call")
local leases = require("leases")

return call.run(function(args)
  leases.fence(args.fence)
end)
