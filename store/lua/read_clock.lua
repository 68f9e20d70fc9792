#!lua flags=allow-oom
-- Journals the store's time.
-- Args: fence, identity. Returns the journal entry, whose value is the time.
local call = require("call")
local journal = require("journal")

return call.run(function(args)
  return journal.once(args, function() return call.now end)
end)
