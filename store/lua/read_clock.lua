#!lua flags=allow-oom
-- Reads the store's time, and journals it for an attempt.
-- Args: from inside an attempt, fence and identity. Returns the journal entry, whose value is the time.
local call = require("call")
local journal = require("journal")

return call.run(function(args)
  return journal.once(args, function() return call.now end)
end)
