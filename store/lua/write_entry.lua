#!lua flags=allow-oom
-- Journals an entry that has no effect in the store, such as a step's result.
-- Args: fence, identity, entry.
local call = require("call")
local journal = require("journal")
local leases = require("leases")

return call.run(function(args)
  journal.put(leases.fence(args.fence), args.identity, args.entry)
end)
